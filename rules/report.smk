# It does what report does, and fails unless the verdict is parity.
use rule report as check with:
    default_target: False
    output:
        [],


# It never compiles, and fails unless the traced graph passes and no other check fails.
use rule report as check_graph with:
    default_target: False
    output:
        [],


rule case_report:
    """Write the report of one case of a sheet."""
    input:
        evidence,
        head_start,
    output:
        touch(session.case_receipt()),
    log:
        session.log("report", suffix="-{case}"),
    localrule: True
    params:
        out=case_folder,
    script:
        "../scripts/report.py"
