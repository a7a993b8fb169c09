"""config_sweep: move each key of a miniature's config, and see whether the candidate follows."""

from typing import TYPE_CHECKING, Any

from maxparity.pipeline import conditions
from maxparity.pipeline.stage import Stage, Step
from maxparity.sweep import sweeping

if TYPE_CHECKING:
    from maxparity.pipeline.route import Route


def _runs(route: "Route") -> bool:
    if route.submitted.goal != "config_sweep" or not conditions.is_open(route):
        return False
    return not route.settled.candidate.unemulated


def _key(route: "Route") -> dict[str, Any]:
    return {"alignment": route.submitted.alignment}


STAGE = Stage(
    name="config_sweep",
    module=__name__,
    steps=[
        Step("reference", sweeping.move_keys),
        Step("candidate", sweeping.dump_variants),
        Step("reference", sweeping.judge_variants),
        Step("candidate", sweeping.rule_out_state),
    ],
    when=_runs,
    reads=lambda _: ["check_reference", "preflight"],
    after=lambda _: ["gate"],
    key=_key,
    holds="candidate",
)
