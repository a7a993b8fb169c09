stage = StageRule(session, "dump_max")


rule dump_max:
    """Dump the candidate's taps. A MAX model is traced, and its graph is evaluated."""
    input:
        probes=stage.input("check_reference"),
        model=stage.input("preflight"),
        gate=stage.input("gate"),
        reference=stage.input("dump_reference"),
        checks=stage.input(*CHECKS),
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
