rule dump_baseline:
    """Dump a MAX reference, or take in a stored one."""
    input:
        ancient(session.needs("dump_baseline")),
    output:
        session.receipt("dump_baseline"),
    log:
        session.log("dump_baseline"),
    resources:
        **session.resources("dump_baseline"),
    params:
        out=session.out("dump_baseline"),
    script:
        "../scripts/stage.py"


rule compare_baseline:
    """Compare the candidate with that reference."""
    input:
        ancient(session.needs("compare_baseline")),
    output:
        session.receipt("compare_baseline"),
    log:
        session.log("compare_baseline"),
    localrule: True
    resources:
        **session.resources("compare_baseline"),
    params:
        out=session.out("compare_baseline"),
    script:
        "../scripts/stage.py"
