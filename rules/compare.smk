stage = StageRule(session, "compare")


checkpoint compare:
    """Measure the error at every site, and audit the weights."""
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


stage = StageRule(session, "bisect")


rule bisect:
    """Name the sites where error originates, their causes and their lines."""
    input:
        faults=stage.input("compare"),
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
