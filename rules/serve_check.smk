checkpoint check_decoding:
    """Step the traced graph through decoding, batching and the cache."""
    input:
        ancient(session.needs("check_decoding")),
    output:
        session.receipt("check_decoding"),
    log:
        session.log("check_decoding"),
    resources:
        **session.resources("check_decoding"),
    params:
        out=session.out("check_decoding"),
    script:
        "../scripts/stage.py"


checkpoint serve_check:
    """Check the untapped, compiled model: its logits, its decoding and a real server."""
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
