"""check_decoding: the port's own batch code and paged cache, around its evaluated graph."""

from typing import Any

from maxparity.compare.match.cones import Cones
from maxparity.compare.match.sides import sides_of
from maxparity.diagnose.lines import Lines
from maxparity.pipeline import keys
from maxparity.pipeline.job import Job
from maxparity.pipeline.route import Route
from maxparity.pipeline.stages.serving.model import check_model
from maxparity.pipeline.workers.calling import Workers
from maxparity.records.evidence.hypothesis import Basis, Hypothesis, Line
from maxparity.records.evidence.serving import ServingFault, ServingResult
from maxparity.serving.budgets import traced_share
from maxparity.store.layout import TOKENIZER
from maxparity.store.tables import read_result, write_result


def run(job: Job, workers: Workers) -> None:
    result, _ = check_model(job, workers)
    if result.verdict == "graph":
        result = _with_lines(job, result)
    tokenizer = read_result(job.inputs["candidate"], ServingResult, name=TOKENIZER)
    write_result(job.folder, result + tokenizer)


def _with_lines(job: Job, result: ServingResult) -> ServingResult:
    """A fault in the graph gets the call of its first site. That says nothing of one in state."""
    dump, sides = job.inputs["candidate"], sides_of(*job.dumps, "float32", job.plan.alignment)
    lines = Lines(dump, Cones(dump, sides.replayed), sides)

    def placed(hypothesis: Hypothesis, fault: ServingFault) -> Hypothesis:
        if fault.verdict != "graph":
            return hypothesis
        calls = (lines.call(site) for site in hypothesis.sites[:1])
        found = [Line(source=call, basis=Basis.CALL) for call in calls if call]
        return hypothesis.model_copy(update={"lines": hypothesis.lines + found})

    hypotheses = list(map(placed, result.hypotheses, result.faults))
    return result.model_copy(update={"hypotheses": hypotheses})


def key(route: Route) -> dict[str, Any]:
    plan = route.settled
    own = {"share": traced_share(plan), "compiles": plan.can_compile, "waived": sorted(plan.waived)}
    own["search_seconds"] = route.submitted.search_seconds
    return keys.of_control(plan, "traced") | own
