"""What each of MAX's ops computes, one file a family. Importing a file fills the table."""

from maxparity.graph.ops import (
    attention,
    buffers,
    cache,
    collectives,
    control,
    elementwise,
    experts,
    indexing,
    layout,
    linear,
    norms,
    reductions,
    rope,
)

__all__ = [
    "attention",
    "buffers",
    "cache",
    "collectives",
    "control",
    "elementwise",
    "experts",
    "indexing",
    "layout",
    "linear",
    "norms",
    "reductions",
    "rope",
]
