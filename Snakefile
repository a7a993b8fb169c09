from snakemake.utils import min_version

min_version("9.27")

from maxparity.pipeline.report import CHECK_KERNELS, VERDICT
from maxparity.pipeline.workflow.command import open_session
from maxparity.profile.protocol import PROFILE
from maxparity.sweep.protocol import CONFIG_SWEEP


configfile: f"{workflow.current_basedir}/config/config.yaml"


# The stages, and when a run takes each, are in src/maxparity/pipeline/protocol.py.
goals = {
    "verdict": VERDICT,
    "profile": PROFILE,
    "config_sweep": CONFIG_SWEEP,
    "check_kernels": CHECK_KERNELS,
}
session = open_session(workflow, config, goals)
receipts = session.base / "{run}"


onstart:
    session.start()


onsuccess:
    session.finish()


rule report:
    """Write the verdict, the reports and the audit bundle."""
    default_target: not session.is_module
    input:
        session.evidence(),
        session.shown_files(),
    output:
        session.outputs(),
    log:
        session.base / "report.log",
    localrule: True
    run:
        session.run_target("report", log[0])


# check then fails unless the verdict is parity. check_graph compiles no model, and fails unless
# the graph is right. The next three have their own goals, and the last two add a check of MAX's.
for target in (
    "check",
    "check_graph",
    "check_kernels",
    "profile",
    "config_sweep",
    "nan_check",
    "uninitialized_read_check",
):

    rule:
        name:
            target
        input:
            session.evidence(target),
        log:
            session.base / f"{target}.log",
        localrule: True
        params:
            target=target,
        run:
            session.run_target(params.target, log[0])


rule case_report:
    """Write the report of one case of a sheet."""
    input:
        session.evidence(),
    output:
        touch(receipts / "report_of-{case}"),
    log:
        receipts / "logs" / "report-{case}.log",
    localrule: True
    run:
        session.run_case_report(wildcards.case, log[0])


# A stage fills an entry of the store, and outputs a receipt that is named by the entry's key. Its
# result chooses the stages that follow, so each is a checkpoint. Earlier ones go first.
for priority, stage in enumerate(reversed(session.stages)):

    checkpoint:
        name:
            stage.rule or stage.name
        input:
            session.needs(stage),
        output:
            receipts / f"{stage.name}-{{key}}",
        log:
            receipts / "logs" / f"{stage.name}-{{key}}.log",
        priority: priority
        localrule: stage.holds == "workflow"
        resources:
            **session.resources(stage),
        params:
            stage=stage.name,
        run:
            session.run_stage(params.stage, wildcards.key, log[0])
