"""Opens a dump for replay against the reference."""

from collections.abc import Mapping
from pathlib import Path

from maxparity.compare.judge.evaluations import Evaluations
from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.floor import FLOAT4_RULE
from maxparity.compare.measure.sightings import RerouteResult, SeenRow
from maxparity.records.base import Arithmetic
from maxparity.records.probes import Probe
from maxparity.reference.replay.isolated import Replay
from maxparity.reference.replay.rerouting import reroute
from maxparity.reference.runner import ReferenceModel


def open_evaluations(
    model: ReferenceModel,
    entries: Mapping[str, Path],
    probes: list[Probe],
    arithmetic: Arithmetic,
    given: Mapping[str, str],
) -> Evaluations[Replay]:
    def replayer(sides: Sides) -> Replay:
        return Replay(model, sides.candidate, probes, sides.arithmetic)

    def rerouted(sides: Sides, probe: str, seen: list[SeenRow]) -> list[RerouteResult]:
        (ids,) = (own.ids for own in probes if own.name == probe)
        return reroute(model, arithmetic, ids, seen, sides.candidate.chosen_experts(probe))

    rule = FLOAT4_RULE if model.quantisation and model.quantisation.format == "nvfp4" else None
    dumps = entries["dump_reference"], entries["dump_max"]
    return Evaluations(*dumps, arithmetic, given, replayer, rerouted, rule)
