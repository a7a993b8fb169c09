stage = StageRule(session, "check_reference")


rule check_reference:
    """Check that the reference is whole and sane, and make the probes."""
    output:
        receipt=stage.receipt,
    log:
        stage.log,
    priority: 1  # it can refuse a prompt, so it goes before the first compile
    resources:
        **stage.resources,
    params:
        **stage.params,
    script:
        "../scripts/stage.py"


stage = StageRule(session, "dump_reference")


rule dump_reference:
    """Dump the reference's taps and their noise."""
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


stage = StageRule(session, "step_reference")


rule step_reference:
    """Run the reference at the end of max_length, and through its own cache."""
    input:
        reference=stage.input("dump_reference"),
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
