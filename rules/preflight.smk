checkpoint preflight:
    """Refuse what cannot work, before any compile. It finds the port's module API."""
    input:
        ancient(session.needs("preflight")),
    output:
        session.receipt("preflight"),
    log:
        session.log("preflight"),
    resources:
        **session.resources("preflight"),
    params:
        out=session.out("preflight"),
    script:
        "../scripts/stage.py"
