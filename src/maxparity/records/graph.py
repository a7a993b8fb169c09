"""A traced graph as it is stored."""

import re
from typing import Literal

from maxparity.records.base import Record
from maxparity.records.verdict import Frame, Source

# What shows that the evaluator computes an op rightly: a test against the compiled kernel, against
# what a GPU's kernel gave, or through a stock architecture that agrees with transformers; or only
# a reading of its source.
Evidence = Literal["kernel", "gpu", "stock", "read", "unknown"]
Stack = tuple[tuple[str, int], ...]  # files and lines, innermost first


class OpRow(Record):
    graph: str
    kind: str
    operands: list[int]  # and whatever its blocks read
    results: list[int]
    types: list[str]  # of the results
    attributes: str  # JSON
    module: str
    source: int  # a row of sources.parquet
    evidence: Evidence
    is_fixed: bool = False  # no input can change it
    has_state: bool = False  # it reads or writes a buffer
    weight: str | None = None  # the name of the one that it stands for
    numbers: list[float] = []  # its scalar constant, or its attributes' values
    rounding: str | None = None  # why even the exact evaluation is rounded here
    wrong_scale: str | None = None  # completes "The candidate ...", for a scale of activations
    failure: str | None = None  # why it is unknown, though its kind is not

    @property
    def gpus(self) -> set[str]:
        """Name those that hold its results."""
        devices = (kind.rpartition(" on ")[2] for kind in self.types)
        return {device for device in devices if device.startswith("gpu")}

    @property
    def kernel_fault(self) -> str | None:
        if self.kind == "mo.mha.ragged.paged.sink_weights" and " on cpu" in self.types[0]:
            return (
                "MAX's attention kernel for a CPU counts each sink once for every 128 keys, which "
                "alone makes a longer prompt differ here. With devices=gpu it is counted once."
            )
        return None


class SourceRow(Source):
    is_own: bool = False  # the line is the user's
    texts: list[str] = []  # for each frame of the stack that could be the line, and else empty
    module_class: str = ""  # of the module that runs or is called, after its Python module's name


class PortClass(Frame):
    """A class of modules that the port defines."""

    name: str


class AdapterLine(Record):
    weight: str  # empty for the adapter as a whole
    source: int


class OwnKernel(Record):
    """A Mojo kernel of the port."""

    op: str
    place: Frame  # where it is registered
    has_run: bool  # else it needs a GPU, and the port's own PyTorch stood in for it
    fault: str = ""  # on the model's own values
    fault_elsewhere: str = ""  # at sizes that the model does not have

    @property
    def inputs_file(self) -> str:
        return f"inputs-{re.sub(r'[^A-Za-z0-9_.]', '_', self.op)}.npz"


class Trace(Record):
    """What a traced dump says about itself."""

    ops: int
    has_declared: bool  # the graph holds 16-bit values, so it was evaluated twice
    notes: list[str] = []
    adapter_lines: list[AdapterLine] = []
    kernels: list[OwnKernel] = []
    unbuilt: list[PortClass] = []  # of which the model has no instance
