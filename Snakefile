from snakemake.utils import min_version

min_version("9.27")


configfile: f"{workflow.current_basedir}/config/config.yaml"


include: "rules/common.smk"
# Is the port buildable, the reference sound, and the comparison able to fail?
include: "rules/preflight.smk"
include: "rules/reference.smk"
include: "rules/validate_comparator.smk"
# Does the candidate agree at every site? If not, where and why?
include: "rules/dump_max.smk"
include: "rules/compare.smk"
# If it does, do its decoding, its compiled model and its server?
include: "rules/serve_check.smk"
# If the compiled model parts from its graph, or the user asks for it: at which op?
include: "rules/compiled.smk"
include: "rules/max_checks.smk"
include: "rules/baseline.smk"
# The other targets.
include: "rules/config_sweep.smk"
include: "rules/profile.smk"
include: "rules/report.smk"


# Snakemake takes no default target from an included file.
rule report:
    """Write the verdict, the reports and the audit bundle."""
    default_target: not session.is_module
    input:
        evidence=session.evidence(checkpoints),
        early=session.early_stages,
    output:
        session.report_files(report),
    log:
        session.base / "report.log",
    localrule: True
    params:
        out=session.out,
        target="report",
    script:
        "scripts/report.py"
