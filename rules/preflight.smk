stage = StageRule(session, "preflight")


checkpoint preflight:
    """Build the model with no compile, and refuse what cannot work."""
    input:
        on_a_cluster=stage.input("check_reference"),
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
