"""Dumps the reference at high precision, with the noise that accumulates at the candidate's."""

from pathlib import Path

from torch import Tensor

from maxparity.compare.metrics import relative_error
from maxparity.records.base import Arithmetic
from maxparity.records.probes import Probe
from maxparity.reference.arithmetic import higher
from maxparity.reference.hooks import to_numpy
from maxparity.reference.runner import Runner
from maxparity.store.layout import NOISE, SITES, TENSORS
from maxparity.store.tables import write_records
from maxparity.store.tensors import Array, DumpWriter


def dump_reference(
    runner: Runner, probes: list[Probe], arithmetic: Arithmetic, folder: Path
) -> None:
    with DumpWriter(folder / TENSORS) as tensors, DumpWriter(folder / NOISE) as noise:
        for probe in probes:
            _dump_probe(runner, probe, arithmetic, tensors, noise)
    write_records(folder / SITES, list(runner.structure.sites.values()))


def _dump_probe(
    runner: Runner, probe: Probe, arithmetic: Arithmetic, tensors: DumpWriter, noise: DumpWriter
) -> None:
    rounded: dict[str, Array] = {}

    def keep(tap: str, rows: Tensor) -> None:
        rounded[tap] = to_numpy(rows)

    def write(tap: str, rows: Tensor) -> None:
        exact = to_numpy(rows)
        tensors.add(probe.name, tap, exact)
        noise.add(probe.name, tap, relative_error(rounded.pop(tap), exact)[:, None])

    runner.run(probe.ids, arithmetic, runner.structure.coarse, keep)
    runner.run(probe.ids, higher(arithmetic), runner.structure.coarse, write)
