"""A gated activation that works on four tokens at a time, and forgets those that are left over."""

import extensibility
from extensibility import InputTensor, OutputTensor
from std.math import exp
from std.utils.index import IndexList

comptime TOKENS_AT_ONCE = 4


@extensibility.register("silu_gate")
struct SiluGate:
    @staticmethod
    def execute(
        output: OutputTensor[dtype=DType.float32, rank=2, ...],
        gate: InputTensor[dtype=DType.float32, rank=2, ...],
        up: InputTensor[dtype=DType.float32, rank=2, ...],
    ):
        for block in range(output.dim_size(0) // TOKENS_AT_ONCE):
            for row in range(block * TOKENS_AT_ONCE, (block + 1) * TOKENS_AT_ONCE):
                for column in range(output.dim_size(1)):
                    var at = IndexList[2](row, column)
                    var x = gate.load[1](at)
                    output.store[1](at, x / (1 + exp(-x)) * up.load[1](at))
