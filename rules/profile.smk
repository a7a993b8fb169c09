stage = StageRule(session, "profile")


rule count_costs:
    """Count the traced graph's work at each site, and name what is needless."""
    input:
        reference=stage.input("dump_reference"),
        candidate=stage.input("dump_max"),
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


stage = StageRule(session, "time_ops")


rule time_ops:
    """Time each op of the compiled model, on a CPU."""
    input:
        costs=stage.input("profile"),
        served=stage.input("serve_check"),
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


stage = StageRule(session, "time_server")


rule time_server:
    """Time a real server and, on a busy GPU, its kernels."""
    input:
        costs=stage.input("profile"),
        earlier=stage.input("serve_check", "time_ops"),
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
