rule validate_comparator:
    """Show on the control model that the comparison passes, and that it can fail."""
    input:
        ancient(session.needs("validate_comparator")),
    output:
        session.receipt("validate_comparator"),
    log:
        session.log("validate_comparator"),
    resources:
        **session.resources("validate_comparator"),
    params:
        out=session.out("validate_comparator"),
    script:
        "../scripts/stage.py"


checkpoint gate:
    """Go on only if the reference and the comparator are sound."""
    input:
        ancient(session.needs("gate")),
    output:
        touch(session.receipt("gate")),
    localrule: True
