"""How far the conditions that were played reach `decoding` and `batches`."""

from collections.abc import Collection, Mapping

from maxparity.records.coverage import AFTER_A_FAULT, Aspect, Reach
from maxparity.records.serving import Condition, Runtime, Subcheck
from maxparity.serving.decoding.scenarios import CONDITIONS_OF, batch_sizes


def reach_of(
    subchecks: Mapping[Condition, Subcheck], blocked: Collection[Condition], runtime: Runtime
) -> list[Reach]:
    """A condition that is neither run nor blocked is one that the candidate does not have."""
    rows = []
    for aspect, conditions in CONDITIONS_OF.items():
        own = [subchecks[condition] for condition in conditions if condition in subchecks]
        if failed := [s.name for s in own if s.state == "failed"]:
            rows.append(
                Reach(aspect=aspect, state="failed", detail=f"Failed: {'; '.join(failed)}.")
            )
        elif undecided := [s.detail for s in own if s.state == "undecided"]:
            rows.append(Reach(aspect=aspect, state="unreached", detail=undecided[0]))
        elif any(condition in blocked for condition in conditions):
            rows.append(Reach(aspect=aspect, state="unreached", detail=AFTER_A_FAULT))
        elif own and aspect != "long_context":  # the end of max_length is only part of that
            rows.append(Reach(aspect=aspect, state="passed", detail=_extent(aspect, own, runtime)))
    return rows


def _extent(aspect: Aspect, subchecks: list[Subcheck], runtime: Runtime) -> str:
    if aspect == "decoding":
        return f"Passed: {'; '.join(s.name for s in subchecks if s.state == 'passed')}."
    if (largest := runtime.max_batch_size) < 2:
        return "The candidate takes one request at a time."
    sizes = ", ".join(map(str, batch_sizes(largest)))
    return f"Batches of {sizes} requests agree, with a max_batch_size of {largest}."
