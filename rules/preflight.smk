checkpoint preflight:
    """Refuse what cannot work, before any compile. It finds the port's module API."""
    output:
        session.receipt("preflight"),
    log:
        session.log("preflight"),
    params:
        out=session.out,
    script:
        "../scripts/stage.py"
