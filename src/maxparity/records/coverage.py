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
    "kernels",
    "compiled",
    "server",
]
AFTER_A_FAULT = "It is checked once the faults found so far are fixed."
WAIVED = "It is waived."
NEVER_WAIVED: tuple[Aspect, ...] = ("layers", "weights", "compiled")
NEED_A_COMPILE: frozenset[Aspect] = frozenset({"compiled", "server"})
# No check reaches these, so only a waiver lets a port that has one pass.
WITH_NO_CHECK: dict[Aspect, str] = {
    "tools": "The port names a parser of tool calls, and no check runs it.",
    "reasoning": "The port names a parser of reasoning, and no check runs it.",
    "images": "The model takes images, and no probe has one.",
    "video": "The model takes video, and no probe has any.",
    "audio": "The model takes audio, and no probe has any.",
    "lora": "LoRA is enabled, and no probe uses an adapter.",
    "speculative": "Speculative decoding is enabled, and no check follows its drafts.",
}


class Reach(Record):
    """What one check says of an aspect. A verdict's rows of coverage have the same form."""

    aspect: Aspect
    state: Literal["passed", "failed", "unreached", "waived"]
    detail: str
