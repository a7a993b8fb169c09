"""Which rows of a long probe are stored."""

from maxparity.records.probes import Probe
from maxparity.records.sites import module_of
from maxparity.store.tensors import Array, DumpWriter

WHOLE_UP_TO = 512  # tokens
SAMPLE = 256  # the last rows, where a fault that grows with position is largest


def sample_size(probe: Probe) -> int:
    tokens = len(probe.ids)
    return (
        tokens if tokens <= WHOLE_UP_TO else min(max(SAMPLE, len(probe.continuation) + 1), tokens)
    )


def add_sampled(
    writer: DumpWriter, name: str, probe: Probe, tap: str, rows: Array, mixers: set[str]
) -> None:
    """Store a probe's last rows. A token mixer keeps them all: its replay needs every input."""
    module = module_of(tap)
    is_block = module.rpartition(".")[2].isdigit()
    if rows.dtype.kind == "f" and (module not in mixers or is_block):
        rows = rows[-sample_size(probe) :]
    writer.add(name, tap, rows, len(probe.ids) - len(rows))
