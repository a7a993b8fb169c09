"""Records the operations of the candidate's modules, in the candidate's process."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from maxparity.candidate.interface import Runner
from maxparity.records.diagnosis import Examination
from maxparity.records.probes import Probe
from maxparity.records.tape import ModuleToRecord
from maxparity.records.taps import Tap
from maxparity.reference.replay.tape import Recorder
from maxparity.store.dumps.tensors import Array

# Gives each module a recorder, which stays attached until the stack is closed.
Attach = Callable[[list[ModuleToRecord], ExitStack], list[Recorder]]


def record_modules(
    model: Runner,
    attach: Attach,
    examination: Examination,
    probes: Sequence[Probe],
) -> None:
    names = {name for module in examination.modules for name in module.ends.values()}
    taps: dict[str, Array] = {}

    def keep(tap: Tap, rows: Array) -> None:
        if tap.name in names:
            taps[tap.name] = rows

    model.visit = keep
    for probe in probes:
        if not (asked := [module for module in examination.modules if probe.name in module.probes]):
            continue
        with ExitStack() as stack:
            recorders = attach(asked, stack)
            model.prefill(probe.ids)
        for module, recorder in zip(asked, recorders, strict=True):
            ends = {str(role): taps[name] for role, name in module.ends.items()}
            recorder.tape.save(examination.tapes / module.site / probe.name, ends)
    model.visit = None
