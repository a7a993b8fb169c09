checkpoint compare:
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
