rule dump_reference:
    """Dump the reference's taps and their noise."""
    input:
        ancient(session.needs("dump_reference")),
    output:
        session.receipt("dump_reference"),
    log:
        session.log("dump_reference"),
    resources:
        **session.resources("dump_reference"),
    params:
        out=session.out("dump_reference"),
    script:
        "../scripts/stage.py"


rule dump_max:
    """Dump the candidate's taps."""
    input:
        ancient(session.needs("dump_max")),
    output:
        session.receipt("dump_max"),
    log:
        session.log("dump_max"),
    resources:
        **session.resources("dump_max"),
    params:
        out=session.out("dump_max"),
    script:
        "../scripts/stage.py"
