"""Judges what a weight adapter does with the layers that a part of the model lacks."""

from collections.abc import Mapping

from maxparity.records.evidence.coverage import Reach, Reported
from maxparity.records.evidence.hypothesis import Basis, Hypothesis, Line
from maxparity.records.evidence.unused_weights import OfWeights, WeightFault, failed_weights
from maxparity.records.miniature import Misplaced, WholeModel
from maxparity.records.remarks import Remark, Value
from maxparity.records.results import Adapted
from maxparity.records.verdict import Source


def judge_adapter(
    whole: WholeModel, misplaced: list[Misplaced], lines: Mapping[str, Source | None]
) -> Adapted:
    """`lines` has the adapter's line for a weight, and for no name its first."""
    if wrong := [own for own in misplaced if own.is_wrong]:
        found = [_hypothesis(whole, wrong, lines)]
        return Adapted(hypotheses=found, reached=failed_weights(found))
    if misplaced:
        first = misplaced[0]
        return unreached(OfWeights.ADAPTER_COMPUTES.of(name=first.name, early=first.early))
    if unlike := [f"{whole.stack}.{at}" for at, like in enumerate(whole.stand_ins) if like is None]:
        return unreached(OfWeights.LAYERS_UNSEEDED.of(sites=unlike))
    why = OfWeights.EVERY_LAYER_ADAPTED.of(layers=len(whole.stand_ins))
    return Adapted(reached=[Reach(aspect="weights", state="passed", why=why)])


def unreached(reason: Remark) -> Adapted:
    why = OfWeights.ADAPTER_UNCHECKED.of(reason=reason)
    return Adapted(reached=[Reach(aspect="weights", state="unreached", why=why)])


def _hypothesis(
    whole: WholeModel, wrong: list[Misplaced], lines: Mapping[str, Source | None]
) -> Hypothesis:
    first, cause, kind = wrong[0], "weight_missing", WeightFault.LAYER_MISSING
    values: dict[str, Value] = {"layers": len(whole.stand_ins), "tensors": len(wrong)}
    if first.holds is not None:
        cause, kind = "weight_from_other_layer", WeightFault.LAYER_FROM_ANOTHER
        values["holds"] = first.holds
    elif first.found_as:
        cause, kind = "weight_misplaced", WeightFault.LAYER_MISNAMED
        values["found_as"] = first.found_as
    source = lines.get(first.early) or lines.get("")
    return Hypothesis(
        sites=list(dict.fromkeys(f"{whole.stack}.{own.layer}" for own in wrong)),
        claim=Reported(cause=cause, what=kind.of(name=first.name, **values)),
        lines=[Line(source=source, basis=Basis.HOLDS)] if source else [],
    )
