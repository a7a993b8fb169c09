"""Dumps the reference at high precision, with the noise that accumulates at the candidate's."""

from contextlib import closing
from pathlib import Path

from torch import Tensor

from maxparity.compare.metrics import relative_error
from maxparity.compare.sketch import write_sketches
from maxparity.records.base import Arithmetic
from maxparity.records.probes import Probe
from maxparity.reference.arithmetic import higher
from maxparity.reference.hooks import to_numpy
from maxparity.reference.runner import ReferenceModel
from maxparity.store.layout import NOISE, SAMPLE, SITES, TENSORS, WEIGHTS
from maxparity.store.sample import write_sample
from maxparity.store.sampling import add_sampled
from maxparity.store.spill import Spill
from maxparity.store.tables import write_records
from maxparity.store.tensors import Dump, DumpWriter


def dump_reference(
    runner: ReferenceModel, probes: list[Probe], arithmetic: Arithmetic, folder: Path
) -> None:
    with DumpWriter(folder / TENSORS) as tensors, DumpWriter(folder / NOISE) as noise:
        for probe in probes:
            _dump_probe(runner, probe, arithmetic, tensors, noise)
    write_records(folder / SITES, list(runner.structure.sites.values()))
    write_sample(Dump(folder / TENSORS), list(runner.structure.at("block")), folder / SAMPLE)
    weights = runner.structure.weights()
    write_sketches(folder / WEIGHTS, ((name, to_numpy(w.float())) for name, w in weights))


def _dump_probe(
    runner: ReferenceModel, probe: Probe, arithmetic: Arithmetic, tensors: DumpWriter, noise: DumpWriter
) -> None:
    rounded, mixers = Spill(tensors.folder), runner.structure.mixers

    def keep(tap: str, rows: Tensor) -> None:
        rounded.put(tap, to_numpy(rows))

    def write(tap: str, rows: Tensor) -> None:
        exact = to_numpy(rows)
        add_sampled(tensors, probe.name, probe, tap, exact, mixers)
        noise.add(probe.name, tap, relative_error(rounded.pop(tap), exact)[:, None])

    with closing(rounded):
        runner.run(probe.ids, arithmetic, runner.structure.coarse, keep)
        runner.run(probe.ids, higher(arithmetic), runner.structure.coarse, write)
