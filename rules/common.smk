import gc

gc.freeze()  # or each collection during our imports visits all of Snakemake's objects

from maxparity.plan.settings.debug import CHECKS
from maxparity.pipeline.workflow.rule import StageRule
from maxparity.pipeline.workflow.session import Session

# A stage's output is an empty receipt, named by the key of its entry in the store. An input
# is left out of a run that does not take that stage.
session = Session(workflow, config)


onstart:
    session.take_over()
