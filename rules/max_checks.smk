rule max_check:
    """Run the port under one of MAX's own checks."""
    input:
        ancient(session.needs("{check}")),
    output:
        session.receipt("{check}"),
    log:
        session.log("{check}"),
    priority: 1  # a crash in the dump must not keep it from running
    resources:
        **session.resources("{check}"),
    params:
        out=session.out("{check}"),
    script:
        "../scripts/stage.py"


use rule report as nan_check with:
    default_target: False
    output:
        [],


use rule report as uninitialized_read_check with:
    default_target: False
    output:
        [],
