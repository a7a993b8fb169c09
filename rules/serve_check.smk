stage = StageRule(session, "check_decoding")


checkpoint check_decoding:
    """Step the traced graph through decoding, batching and the cache."""
    input:
        layers=stage.input("compare"),
        expected=stage.input("step_reference"),
    output:
        receipt=stage.receipt,
    log:
        stage.log,
    resources:
        **stage.resources,
    params:
        **stage.params,
    script:
        "../scripts/stage.py"


stage = StageRule(session, "serve_check")


checkpoint serve_check:
    """Check the untapped, compiled model: its logits, its decoding and a real server."""
    input:
        layers=stage.input("compare", "compare_compiled"),
        decoding=stage.input("check_decoding"),
        expected=stage.input("step_reference"),
    output:
        receipt=stage.receipt,
    log:
        stage.log,
    resources:
        **stage.resources,
    params:
        **stage.params,
    script:
        "../scripts/stage.py"
