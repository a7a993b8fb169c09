"""The aspects of a model and its port, and how far a check reached each."""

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
    "compiled",
    "server",
]
NEVER_WAIVED: tuple[Aspect, ...] = ("layers", "weights", "compiled")


class Reach(Record):
    """What one check says of an aspect. A verdict's rows of coverage have the same form."""

    aspect: Aspect
    state: Literal["passed", "failed", "unreached", "waived"]
    detail: str
