"""The distinct ops of a traced model, and how MAX's kernel for each one fares alone."""

from typing import Any, Literal

from maxparity.records.base import Record
from maxparity.records.graph import Evidence
from maxparity.records.remarks import Remark
from maxparity.records.verdict import Source

KernelResult = Literal["agrees", "differs", "compiles", "refused"]
Way = Literal["plain", "again", "outliers", "poisoned"]
Batch = tuple[tuple[int, int], ...]  # the tokens that each request has cached, and those it adds


class Kernel(Record):
    """All the ops of a model that differ only in their weights, their layer or their GPU."""

    op: str
    spelt: dict[str, Any]  # as candidate/compiled/one_op.py takes it
    sites: list[str]  # by the candidate's names
    source: Source | None
    evidence: Evidence
    is_special: (
        bool  # it is no plain op, and no CPU has run it: only a compile shows that it exists
    )
    is_comparable: bool  # it can run alone, and the evaluator knows what it then gives
    is_own: bool = False  # the port's
    limit: Remark | None = None  # a declared one that it passes
    fails_to_run: bool = False  # that limit does not show in a compile

    @property
    def signature(self) -> str:
        """Give the types of its activations and weights, which tell two of one op apart."""
        operands = (
            kind for kind in self.spelt["operands"] if kind["shape"] and not kind["is_buffer"]
        )
        kinds = [
            kind for kind in operands if "int" not in kind["dtype"] or kind["dtype"] == "uint8"
        ]
        shapes = (["n" if isinstance(d, str) else d for d in k["shape"]] for k in kinds[:3])
        pairs = zip(kinds, shapes, strict=False)
        return ", ".join(f"{k['dtype']}[{', '.join(map(str, shape))}]" for k, shape in pairs)


class Failure(Record):
    """The smallest case that was found to go wrong."""

    batch: Batch
    way: Way
    error: float = 0
    limit: float = 0
    crash: str = ""  # why the kernel gave no result
    is_raised: bool = False  # as an error, which may also be about how we called it


class CheckedKernel(Record):
    kernel: Kernel
    result: KernelResult | None  # None if it cannot be tried alone
    message: str = ""  # MAX's own, for that or for a refusal
    cases: int = 0  # that ran
    is_cut_short: bool = False  # by the budget
    failure: Failure | None = None
    script: str | None = None  # its folder in the stage's entry

    @property
    def is_surely_wrong(self) -> bool:
        """Say whether it differs, and a real kernel has shown that the evaluator's op is right."""
        is_seen = self.result == "differs" and self.failure and not self.failure.is_raised
        return bool(is_seen) and self.kernel.evidence in ("kernel", "gpu")


class KernelsResult(Record):
    checked: list[CheckedKernel] = []
    has_run: bool = False  # on the devices themselves
    whole_model: str | None = None  # if it was compiled too: the compiler's refusal, or nothing
    unsized: str | None = None  # why a miniature's ops are not known at the real config's sizes

    @property
    def is_refused(self) -> bool:
        return bool(self.whole_model) or any(own.result == "refused" for own in self.checked)

    @property
    def has_fault(self) -> bool:
        return self.is_refused or any(own.is_surely_wrong for own in self.checked)
