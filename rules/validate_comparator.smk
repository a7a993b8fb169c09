stage = StageRule(session, "validate_comparator")


rule validate_comparator:
    """Show on the control model that the comparison passes, and that it can fail."""
    input:
        module_api=stage.input("preflight"),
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


stage = StageRule(session, "gate")


checkpoint gate:
    """Go on only if the reference and the comparator are sound."""
    input:
        health=stage.input("check_reference"),
        validation=stage.input("validate_comparator"),
    output:
        receipt=touch(stage.receipt),
    localrule: True
