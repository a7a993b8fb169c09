"""Branches and loops. Each block comes as a function from its arguments to its results."""

from collections.abc import Callable, Sequence

from torch import Tensor

from maxparity.graph.ops.table import op

Blocks = Sequence[Callable[..., list[Tensor]]]
MOST_TURNS = 20_000


@op("if", evidence="kernel", moves=True)
def branch(condition: Tensor, *, blocks: Blocks) -> list[Tensor]:
    return blocks[0 if condition else 1]()


@op("while", evidence="kernel", moves=True)
def loop(*carried: Tensor, blocks: Blocks) -> list[Tensor]:
    test, body = blocks
    for _ in range(MOST_TURNS):
        goes_on, *values = test(*carried)
        if not goes_on:
            return values
        carried = tuple(body(*values))
    raise RuntimeError(f"the loop has not ended after {MOST_TURNS:,} turns")


@op("sequence", evidence="stock", moves=True)
def side_stream(*inputs: Tensor, blocks: Blocks, stream_id: int = 0) -> list[Tensor]:
    return blocks[0](*inputs)
