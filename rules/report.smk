rule report:
    """Write the verdict, the reports and the audit bundle. With no output, it always runs."""
    default_target: True
    input:
        evidence,
    log:
        session.log("report", suffix=""),
    localrule: True
    params:
        out=session.out,
    script:
        "../scripts/report.py"


rule check:
    """Do what report does, and fail unless the verdict is parity."""
    input:
        evidence,
    log:
        session.log("check", suffix=""),
    localrule: True
    params:
        out=session.out,
    script:
        "../scripts/report.py"
