"""What a miniature, or a model's first layers, shows of the whole model."""

from typing import TYPE_CHECKING

from maxparity.diagnose.lines import as_source
from maxparity.diagnose.weights.later_layers import judge_adapter, unreached
from maxparity.errors import raise_if_out_of_memory
from maxparity.pipeline.job import Job
from maxparity.records.coverage import Reach
from maxparity.records.miniature import WHOLE, Adapted, Whole
from maxparity.records.results import Comparison
from maxparity.store.layout import ADAPTED
from maxparity.store.tables import read_records, write_records

if TYPE_CHECKING:
    from maxparity.candidate.traced.runner import TracedModel


def check_adapter(job: Job, model: "TracedModel") -> None:
    """Leave the outcome in the dump."""
    if whole := _whole(job):
        write_records(job.folder / ADAPTED, [_adapted(job, model, whole)])


def with_whole_model(job: Job, comparison: Comparison) -> Comparison:
    if (whole := _whole(job)) is None or "traced" in job.inputs:
        return comparison
    adapted, file = Adapted(), job.inputs["candidate"] / ADAPTED
    if file.exists():
        (adapted,) = read_records(file, Adapted)
    elif job.plan.candidate.backend == "max":
        adapted = unreached("Only a port whose graph is traced has that check.")
    reached = [*comparison.reached, *adapted.reached]
    if whole.asleep:
        detail = (
            f"No value of the miniature reaches {', '.join(whole.asleep)}, so a port could leave "
            "that out. Check real weights with layers=N."
        )
        reached.append(Reach(aspect="layers", state="unreached", detail=detail))
    changes = {"reached": reached, "unreached": comparison.unreached + adapted.findings}
    return comparison.model_copy(update=changes)


def _whole(job: Job) -> Whole | None:
    model = job.plan.candidate.model
    if not (model.part and WHOLE in model.files):
        return None
    return Whole.model_validate_json((model.path / WHOLE).read_bytes())


def _adapted(job: Job, model: "TracedModel", whole: Whole) -> Adapted:
    from maxparity.candidate.traced.later_layers import LaterLayers

    if model.adapter.call is None:  # so the graph takes the checkpoint's own names
        return Adapted()
    if whole.problem:
        return unreached(whole.problem)
    sources = model.tracer.sources
    try:
        misplaced = LaterLayers(
            model.adapter.call, job.plan.candidate.model.path, whole
        ).misplaced()
    except Exception as error:
        raise_if_out_of_memory()
        return unreached(f"It raises {sources.describe_error(error)}")
    lines = {line.weight: line.source for line in model.adapter.lines()}
    rows = sources.rows()
    return judge_adapter(whole, misplaced, {k: as_source(rows[at]) for k, at in lines.items()})
