from maxparity.workflow.session import Session

session = Session(workflow, config)

# Absolute, because the rules that derive from report lie in another folder.
REPORT_SCRIPT = f"{workflow.basedir}/scripts/report.py"


wildcard_constraints:
    key="[0-9a-f]+",
    check="nan_check|uninitialized_read_check|pre_jit",


onstart:
    session.start()


def evidence(wildcards):
    return session.evidence(checkpoints, wildcards.get("case", ""))


def head_start(wildcards):
    return session.head_start(wildcards.get("case", ""))


def case_folder(wildcards):
    return str(session.folder.out / wildcards.case)
