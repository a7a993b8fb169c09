"""How a candidate's weights, activations and cache are quantised."""

from typing import Literal

from maxparity.records.base import Record

Granularity = Literal["none", "tensor", "row", "block"]


class Quantisation(Record):
    """A scheme. A row is an output channel of a weight, or a token."""

    weights: Granularity = "row"
    activations: Granularity = "row"
    block: int = 128
    format: Literal["fp8", "nvfp4", "int8"] = "fp8"  # of activations. Weights round to fp8 only
    kv_cache: bool = False
    ignore: list[str] = []  # modules left unquantised, beside the embedding, head and routers
