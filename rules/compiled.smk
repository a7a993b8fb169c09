# These examine a model that is compiled with taps, after its traced graph has been judged.

stage = StageRule(session, "validate_compiled")


checkpoint validate_compiled:
    """Show on the compiled control that the comparison passes, and that it can fail."""
    input:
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


stage = StageRule(session, "dump_compiled")


rule dump_compiled:
    """Dump the compiled model's taps."""
    input:
        probes=stage.input("check_reference"),
        model=stage.input("preflight"),
        validation=stage.input("validate_compiled"),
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


stage = StageRule(session, "compare_compiled")


checkpoint compare_compiled:
    """Measure the error of the compiled model at every site."""
    input:
        traced=stage.input("compare"),
        compiled=stage.input("dump_compiled"),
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


stage = StageRule(session, "bisect_compiled")


rule bisect_compiled:
    """Name the sites where the compiled model goes wrong, and their causes."""
    input:
        faults=stage.input("compare_compiled"),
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


stage = StageRule(session, "isolate_op")


rule isolate_op:
    """Find the op that compiles wrongly, and write a script that shows it."""
    input:
        faults=stage.input("compare_compiled"),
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
