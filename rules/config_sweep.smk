stage = StageRule(session, "config_sweep")


rule sweep_keys:
    """Move each key of a miniature's config, and see whether the candidate follows."""
    input:
        reference=stage.input("check_reference"),
        model=stage.input("preflight"),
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


rule config_sweep:
    """Write config_sweep.json."""
    input:
        evidence=session.evidence(checkpoints, "config_sweep"),
    log:
        session.base / "config_sweep.log",
    localrule: True
    params:
        out=session.out,
        target="config_sweep",
    script:
        "../scripts/report.py"
