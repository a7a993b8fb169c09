rule serve_check:
    """Check decoding, batching and a real server."""
    input:
        ancient(session.needs("serve_check")),
    output:
        session.receipt("serve_check"),
    log:
        session.log("serve_check"),
    resources:
        **session.resources("serve_check"),
    params:
        out=session.out("serve_check"),
    script:
        "../scripts/stage.py"
