# Each runs the port under one of MAX's own checks.
for check in CHECKS:
    stage = StageRule(session, check)

    rule:
        name:
            f"under_{check}"
        input:
            probes=stage.input("check_reference"),
            model=stage.input("preflight"),
            validation=stage.input("gate", "validate_compiled"),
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
