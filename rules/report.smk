# Each does what report does. check then fails unless the verdict is parity. check_graph never
# compiles, and fails unless the graph is right. profile adds profile.json and its page. The other
# two add one of MAX's own checks.
for target in ("check", "check_graph", "profile", "nan_check", "uninitialized_read_check"):

    rule:
        name:
            target
        input:
            evidence=session.evidence(checkpoints, target),
            early=session.early_stages,
        log:
            session.base / f"{target}.log",
        localrule: True
        params:
            out=session.out,
            target=target,
        script:
            "../scripts/report.py"


rule case_report:
    """Write the report of one case of a sheet."""
    input:
        evidence=session.evidence(checkpoints),
        early=session.early_stages,
    output:
        receipt=touch(session.base / "{run}" / "report_of-{case}"),
    log:
        session.base / "{run}" / "logs" / "report-{case}.log",
    localrule: True
    params:
        out=session.out,
        target="report",
    script:
        "../scripts/report.py"
