rule serve_check:
    """Check teacher-forced logits, incremental decode and a real server."""
    input:
        ancient(session.needs("serve_check")),
    output:
        session.receipt("serve_check"),
    log:
        session.log("serve_check"),
    params:
        out=session.out,
    script:
        "../scripts/stage.py"
