from maxparity.workflow.session import Session

session = Session(workflow, config)


wildcard_constraints:
    key="[0-9a-f]+",


onstart:
    session.start()


def evidence(wildcards):
    return session.evidence(checkpoints)
