from snakemake.utils import min_version

min_version("9.27")


configfile: f"{workflow.basedir}/config/config.yaml"


include: "rules/common.smk"
include: "rules/preflight.smk"
include: "rules/check_reference.smk"
include: "rules/validate_comparator.smk"
include: "rules/dump.smk"
include: "rules/baseline.smk"
include: "rules/compare.smk"
include: "rules/bisect.smk"
include: "rules/serve_check.smk"
include: "rules/compiled.smk"


rule report:
    """Write the verdict, the reports and the audit bundle."""
    default_target: True
    input:
        evidence,
        head_start,
    output:
        session.report_files(report),
    log:
        session.log("report", suffix=""),
    localrule: True
    params:
        out=str(session.folder.out),
    script:
        REPORT_SCRIPT


# These derive from the rule above.
include: "rules/report.smk"
include: "rules/max_checks.smk"
