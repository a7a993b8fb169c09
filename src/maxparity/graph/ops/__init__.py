"""What each of MAX's ops computes, one file a family. Importing a file fills the table."""

from maxparity.graph.ops import (
    attention,
    buffers,
    cache,
    collectives,
    control_flow,
    elementwise,
    experts,
    indexing,
    linear,
    norms,
    reductions,
    rope,
    shapes,
)

__all__ = [
    "attention",
    "buffers",
    "cache",
    "collectives",
    "control_flow",
    "elementwise",
    "experts",
    "indexing",
    "linear",
    "norms",
    "reductions",
    "rope",
    "shapes",
]
