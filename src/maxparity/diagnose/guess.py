"""Replays against the stored dumps, for `maxparity try` and `Run.replayed`. MAX is not imported."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from maxparity.compare.match.sides import sides_of
from maxparity.records.guess import Effect, GuessedTap, GuessRequest, GuessResult
from maxparity.records.plan import Plan
from maxparity.records.probes import Probe
from maxparity.records.results import FAULTY, Local
from maxparity.reference.load.hooks import to_numpy
from maxparity.reference.noise.arithmetic import higher
from maxparity.reference.replay.evaluations import Evaluations
from maxparity.reference.replay.guessed import load_guessed
from maxparity.reference.replay.isolated import Replay
from maxparity.reference.runner import ReferenceModel
from maxparity.store.dumps.tensors import Array
from maxparity.store.layout import LOCAL, PROBES
from maxparity.store.tables import read_records

_EFFECTS = {  # by whether a tap is faulty without the guess, and with it
    (True, False): Effect.EXPLAINS,
    (True, True): Effect.STILL_FAILS,
    (False, True): Effect.BREAKS,
}


def try_guess(request: GuessRequest) -> GuessResult:
    """Judge the candidate again, against the reference as the user guesses that it has it."""
    plan, entries = request.plan, request.entries
    model = load_guessed(plan.reference, request.values, request.patch)
    guessed, arithmetic = ReferenceModel(plan.reference, model), plan.candidate.arithmetic
    dumps = entries["dump_reference"], entries["dump_max"]
    evaluations = Evaluations(guessed, dumps, _probes(entries), arithmetic, plan.alignment)
    after = {judged.local.tap: judged.local for judged in evaluations.judge()}
    taps = []
    for old in read_records(entries["compare"] / LOCAL, Local):
        # A tap that the guess no longer reaches has not been shown to agree.
        new = after.get(old.tap, old.model_copy(update={"state": "fault"}))
        if effect := _EFFECTS.get((_is_faulty(old), _is_faulty(new))):
            tap = GuessedTap(site=old.site, effect=effect, before=old.error, after=new.error)
            taps.append(tap)
    return GuessResult(taps=taps)


def replay_tap(plan: Plan, entries: Mapping[str, Path], tap: str, probe_name: str) -> Array:
    """Give what the reference computes at one tap, from the candidate's own input."""
    dumps = entries["dump_reference"], entries["dump_max"]
    sides = sides_of(*dumps, plan.candidate.arithmetic, plan.alignment)
    (probe,) = (probe for probe in _probes(entries) if probe.name == probe_name)
    stored = sides.reference.tensors.slot(probe.name, tap).rows
    seen: dict[str, Array] = {}

    def keep(name: str, rows: Tensor, _: object) -> None:
        if name == tap:
            seen[tap] = to_numpy(rows[-stored:])

    model = ReferenceModel(plan.reference)
    choosings = model.structure.choosings(sides.candidate.chosen_experts(probe.name))
    Replay(model, sides.candidate, [probe], sides.arithmetic).run_forced(
        probe, sides.replayed, higher(sides.arithmetic), keep, until=[tap], choosings=choosings
    )
    return seen[tap]


def _probes(entries: Mapping[str, Path]) -> list[Probe]:
    return read_records(entries["check_reference"] / PROBES, Probe)


def _is_faulty(tap: Local) -> bool:
    return tap.state in FAULTY
