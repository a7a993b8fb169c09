"""The aspects of a model and its port, and how far the checks reached each."""

from typing import Literal

from maxparity.records.base import Record

Aspect = Literal[
    "layers",
    "weights",
    "long_context",
    "decoding",
    "batches",
    "tokenizer",
    "tools",
    "reasoning",
    "images",
    "video",
    "audio",
    "lora",
    "speculative",
    "kernels",
    "compiled",
    "server",
]
NEVER_WAIVED: tuple[Aspect, ...] = ("layers", "weights", "compiled")
NEED_A_COMPILE: frozenset[Aspect] = frozenset({"compiled", "server"})
# No check reaches these, so only a waiver lets a port that has one pass.
WITH_NO_CHECK: frozenset[Aspect] = frozenset(
    {"tools", "reasoning", "images", "video", "audio", "lora", "speculative"}
)

Covered = Literal["passed", "failed", "unreached", "waived"]
Awaited = Literal["fix", "compile"]


class CoverageRow(Record):
    """A row of verdict.json."""

    aspect: Aspect
    state: Covered
    detail: str
    waits_for: Awaited | None = None  # if that alone is why it is unreached
