"""A dump small enough for the audit bundle, so that a bundle can serve as a reference."""

from pathlib import Path

from maxparity.records.sites import module_of
from maxparity.records.taps import LOGITS, Tap, input_of
from maxparity.store.dumps.tensors import Dump, DumpWriter

MOST_BYTES = 5 << 20


def write_sample(dump: Dump, blocks: list[str], folder: Path) -> None:
    """Keep the first probe: its ids, as many blocks as fit, and the last token's logits."""
    probe = dump.probes[0]
    ids, *taps = dump.taps(probe)
    outputs = [tap for tap in taps if Tap.parse(tap).role == "out" and module_of(tap) in blocks]
    size = sum(4 * (slot := dump.slot(probe, tap)).rows * slot.width for tap in outputs)
    entry = [tap for tap in taps if blocks and tap == input_of(blocks[0])]
    with DumpWriter(folder) as writer:
        for tap in (ids, *entry, *outputs[:: size // MOST_BYTES + 1]):
            writer.add(probe, tap, dump.read(probe, tap))
        logits = dump.slot(probe, LOGITS)
        writer.add(probe, LOGITS, dump.rows(probe, LOGITS)[-1:], logits.start + logits.rows - 1)
