rule compare:
    """Measure accumulated and local error at every site."""
    input:
        ancient(session.needs("compare")),
    output:
        session.receipt("compare"),
    log:
        session.log("compare"),
    resources:
        **session.resources("compare"),
    params:
        out=session.out("compare"),
    script:
        "../scripts/stage.py"


checkpoint fork:
    """Take bisect if a site is at fault, and serve_check if none is."""
    input:
        ancient(session.needs("fork")),
    output:
        touch(session.receipt("fork")),
    localrule: True
