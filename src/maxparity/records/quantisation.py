"""How a candidate's weights, activations and cache are quantised."""

from typing import Literal

from maxparity.records.base import Record

Granularity = Literal["none", "tensor", "row", "block"]


class Quantisation(Record):
    """An fp8 (e4m3) scheme. A row is an output channel of a weight, or a token."""

    weights: Granularity = "row"
    activations: Granularity = "row"
    block: int = 128
    kv_cache: bool = False
    ignore: list[str] = []  # modules left unquantised, beside the embedding, head and routers
