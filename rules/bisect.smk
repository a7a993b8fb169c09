rule bisect:
    """Name the sites where error originates, and their causes."""
    input:
        ancient(session.needs("bisect")),
    output:
        session.receipt("bisect"),
    log:
        session.log("bisect"),
    resources:
        **session.resources("bisect"),
    params:
        out=session.out("bisect"),
    script:
        "../scripts/stage.py"
