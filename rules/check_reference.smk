rule check_reference:
    """Check that the reference is whole and sane, and make the probes."""
    input:
        ancient(session.needs("check_reference")),
    output:
        session.receipt("check_reference"),
    log:
        session.log("check_reference"),
    priority: 1  # it can refuse a prompt, so it goes before the first compile
    resources:
        **session.resources("check_reference"),
    params:
        out=session.out("check_reference"),
    script:
        "../scripts/stage.py"
