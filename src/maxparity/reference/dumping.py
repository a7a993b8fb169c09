"""Dumps the reference at high precision, with the noise that accumulates at the candidate's."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from torch import Tensor

from maxparity.compare.match.sketch import write_sketches
from maxparity.compare.measure.metrics import relative_error
from maxparity.records.base import Arithmetic
from maxparity.records.probes import Probe
from maxparity.records.sites import module_of
from maxparity.records.taps import LOGITS, THINNED, Tap, input_of, thinned
from maxparity.reference.load.hooks import to_numpy
from maxparity.reference.noise.arithmetic import higher
from maxparity.reference.runner import ReferenceModel
from maxparity.store.dumps.sampling import add_last, sample_size
from maxparity.store.dumps.spill import Spill
from maxparity.store.dumps.tensors import Array, Dump, DumpWriter
from maxparity.store.layout import (
    EXACT_NOISE,
    NOISE,
    SAMPLE,
    SITES,
    TENSORS,
    THINNED_LOGITS,
    WEIGHTS,
)
from maxparity.store.tables import write_records

SAMPLE_BYTES = 5 << 20  # of the part that goes into an audit bundle, which can serve as a reference


def dump_reference(
    model: ReferenceModel,
    probes: list[Probe],
    arithmetic: Arithmetic,
    folder: Path,
    also_exact: bool = False,
) -> None:
    """`also_exact` adds float32's noise, for the exact evaluation of a traced graph."""
    dump_taps(model, probes, arithmetic, folder, also_exact)
    _write_sample(Dump(folder / TENSORS), list(model.structure.at("block")), folder / SAMPLE)
    weights = model.structure.weights()
    write_sketches(folder / WEIGHTS, ((name, to_numpy(w.float())) for name, w in weights))


def dump_taps(
    model: ReferenceModel,
    probes: list[Probe],
    arithmetic: Arithmetic,
    folder: Path,
    also_exact: bool,
    last: int = 0,
) -> None:
    """`last` keeps only so many rows at the end of each tap, and thinned logits for all."""
    names: dict[Arithmetic, str] = {"float32": EXACT_NOISE} if also_exact else {}
    is_any_brief = any(probe.is_brief for probe in probes)
    with ExitStack() as stack:
        tensors = stack.enter_context(DumpWriter(folder / TENSORS))
        noises = {
            rounding: stack.enter_context(DumpWriter(folder / name))
            for rounding, name in (names | {arithmetic: NOISE}).items()
        }
        thin = stack.enter_context(DumpWriter(folder / THINNED_LOGITS)) if is_any_brief else tensors
        for probe in probes:
            _dump_probe(model, probe, tensors, thin, noises, last)
    write_records(folder / SITES, list(model.structure.sites.values()))


def _dump_probe(
    model: ReferenceModel,
    probe: Probe,
    tensors: DumpWriter,
    thin: DumpWriter,
    noises: dict[Arithmetic, DumpWriter],
    last: int,
) -> None:
    mixers, modules = model.structure.mixers, model.structure.coarse
    spill, rounded = Spill(tensors.folder), dict[tuple[Arithmetic, str], Array]()

    def parts(tap: str, rows: Tensor) -> Iterator[tuple[str, Array]]:
        yield tap, to_numpy(rows[-last:])
        if (last or probe.is_brief) and tap == LOGITS:
            yield THINNED, to_numpy(rows[:, thinned(rows.shape[1])])

    def keep(rounding: Arithmetic, tap: str, rows: Tensor) -> None:
        for name, values in parts(tap, rows):
            rounded[rounding, name] = spill.keep_array(values)

    def write(tap: str, rows: Tensor) -> None:
        for name, exact in parts(tap, rows):
            if name == THINNED:
                thin.add(probe.name, name, exact)
            else:
                is_whole = module_of(name) in mixers and not probe.is_brief
                count = len(exact) if is_whole else sample_size(probe)
                add_last(tensors, probe.name, probe, name, exact, count)
            for rounding, noise in noises.items():
                error = relative_error(rounded.pop((rounding, name)), exact)
                noise.add(probe.name, name, error[:, None], len(rows) - len(exact))

    for rounding in noises:
        same = model.same_experts(probe.ids, rounding)
        model.run(probe.ids, rounding, modules, partial(keep, rounding), same)
    model.run(probe.ids, higher(next(iter(noises))), modules, write)


def _write_sample(dump: Dump, blocks: list[str], folder: Path) -> None:
    """Keep the first probe: its ids, as many blocks as fit, and the last token's logits."""
    probe = dump.probes[0]
    ids, *taps = dump.taps(probe)
    outputs = [tap for tap in taps if Tap.parse(tap).role == "out" and module_of(tap) in blocks]
    size = sum(4 * (slot := dump.slot(probe, tap)).rows * slot.width for tap in outputs)
    entry = [tap for tap in taps if blocks and tap == input_of(blocks[0])]
    with DumpWriter(folder) as writer:
        for tap in (ids, *entry, *outputs[:: size // SAMPLE_BYTES + 1]):
            writer.add(probe, tap, dump.read(probe, tap))
        logits = dump.slot(probe, LOGITS)
        writer.add(probe, LOGITS, dump.rows(probe, LOGITS)[-1:], logits.start + logits.rows - 1)
