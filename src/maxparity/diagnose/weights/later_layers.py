"""Judges what a weight adapter does with the layers that a part of the model lacks."""

from collections.abc import Mapping

from maxparity.records.coverage import Reach
from maxparity.records.miniature import Adapted, Misplaced, Whole
from maxparity.records.sites import name_sites
from maxparity.records.verdict import Finding, Source


def judge_adapter(
    whole: Whole, misplaced: list[Misplaced], lines: Mapping[str, Source | None]
) -> Adapted:
    """`lines` has the adapter's line for a weight, and for no name its first."""
    if wrong := [own for own in misplaced if own.is_wrong]:
        finding = _finding(whole, wrong, lines)
        row = Reach(aspect="weights", state="failed", detail=finding.detail)
        return Adapted(findings=[finding], reached=[row])
    if misplaced:
        first = misplaced[0]
        return unreached(
            f"It computes {first.name} otherwise than {first.early}, which may be right or wrong."
        )
    if unlike := [f"{whole.stack}.{at}" for at, like in enumerate(whole.like) if like is None]:
        return unreached(f"No seeded layer has the tensors of {name_sites(unlike)}.")
    detail = f"The adapter gives each of the model's {len(whole.like)} layers its own tensors."
    return Adapted(reached=[Reach(aspect="weights", state="passed", detail=detail)])


def unreached(reason: str) -> Adapted:
    detail = (
        f"The weight adapter could not be checked on the later layers. {reason}\n"
        "Check the whole model."
    )
    return Adapted(reached=[Reach(aspect="weights", state="unreached", detail=detail)])


def _finding(whole: Whole, wrong: list[Misplaced], lines: Mapping[str, Source | None]) -> Finding:
    first = wrong[0]
    cause, does = "weight_missing", f"gives no {first.name}"
    if first.holds is not None:
        cause = "weight_from_other_layer"
        does = f"fills {first.name} from layer {first.holds} of the checkpoint"
    elif first.found_as:
        cause, does = "weight_misplaced", f"calls {first.name} by the name {first.found_as}"
    return Finding(
        sites=list(dict.fromkeys(f"{whole.stack}.{own.layer}" for own in wrong)),
        cause=cause,
        status="suspected",
        detail=(
            f"Given the names of all {len(whole.like)} layers, the weight adapter {does}. "
            f"It misplaces {len(wrong)} of the layers' tensors."
        ),
        fix="Take each layer's number whole from its name, and compare such numbers as integers.",
        source=lines.get(first.early) or lines.get(""),
    )
