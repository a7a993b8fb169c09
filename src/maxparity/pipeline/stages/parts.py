"""What a miniature, or a model's first layers, shows of the whole model."""

from typing import TYPE_CHECKING

from maxparity.diagnose.lines import as_source
from maxparity.diagnose.weights.later_layers import judge_adapter, unreached
from maxparity.errors import raise_if_out_of_memory
from maxparity.pipeline.job import Job
from maxparity.records.evidence.checks import OfLayers
from maxparity.records.evidence.coverage import Gap, Reach
from maxparity.records.evidence.unused_weights import OfWeights
from maxparity.records.miniature import WHOLE, WholeModel
from maxparity.records.results import Adapted, Comparison
from maxparity.store.layout import ADAPTED
from maxparity.store.tables import read_result, write_result

if TYPE_CHECKING:
    from maxparity.candidate.traced.runner import TracedModel


def check_adapter(job: Job, model: "TracedModel") -> None:
    """Leave the outcome in the dump."""
    if whole := _whole(job):
        write_result(job.folder, _adapted(job, model, whole), ADAPTED)


def with_whole_model(job: Job, comparison: Comparison) -> Comparison:
    if (whole := _whole(job)) is None or "traced" in job.inputs:
        return comparison
    adapted, dump = Adapted(), job.inputs["candidate"]
    if (dump / ADAPTED).exists():
        adapted = read_result(dump, Adapted, ADAPTED)
    elif job.plan.candidate.backend == "max":
        adapted = unreached(OfWeights.ADAPTER_UNTRACED.of())
    reached = [*comparison.reached, *adapted.reached]
    if whole.inactive_caps:
        why = OfLayers.CAPS_UNREACHED.of(caps=whole.inactive_caps)
        reached.append(Reach(aspect="layers", state="unreached", why=why))
    changes = {"reached": reached, "wrong_weights": comparison.wrong_weights + adapted.hypotheses}
    return comparison.model_copy(update=changes)


def _whole(job: Job) -> WholeModel | None:
    model = job.plan.candidate.model
    if not (model.part and WHOLE in model.files):
        return None
    return WholeModel.model_validate_json((model.path / WHOLE).read_bytes())


def _adapted(job: Job, model: "TracedModel", whole: WholeModel) -> Adapted:
    from maxparity.candidate.traced.later_layers import LaterLayers

    if model.adapter.call is None:  # so the graph takes the checkpoint's own names
        return Adapted()
    if whole.problem:
        return unreached(Gap.QUOTED.of(text=whole.problem))
    sources = model.tracer.sources
    try:
        misplaced = LaterLayers(
            model.adapter.call, job.plan.candidate.model.path, whole
        ).misplaced()
    except Exception as error:
        raise_if_out_of_memory()
        return unreached(OfWeights.ADAPTER_RAISES.of(error=sources.describe_error(error)))
    lines = {line.weight: line.source for line in model.adapter.lines()}
    rows = sources.rows()
    return judge_adapter(whole, misplaced, {k: as_source(rows[at]) for k, at in lines.items()})
