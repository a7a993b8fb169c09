stage = StageRule(session, "dump_baseline")


rule dump_baseline:
    """Dump a MAX reference, or take in a stored one."""
    input:
        probes=stage.input("check_reference"),
        gate=stage.input("gate"),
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


stage = StageRule(session, "compare_baseline")


rule compare_baseline:
    """Compare the candidate with that reference."""
    input:
        baseline=stage.input("dump_baseline"),
        candidate=stage.input("dump_max", "dump_compiled"),
        noise=stage.input("dump_reference"),
    output:
        receipt=stage.receipt,
    log:
        stage.log,
    localrule: True
    resources:
        **stage.resources,
    params:
        **stage.params,
    script:
        "../scripts/stage.py"
