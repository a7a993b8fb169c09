rule bisect:
    """Name the sites where error originates."""
    input:
        ancient(session.needs("bisect")),
    output:
        session.receipt("bisect"),
    log:
        session.log("bisect"),
    params:
        out=session.out,
    script:
        "../scripts/stage.py"
