"""What each of MAX's ops computes, one file a family. Importing a file fills the table."""

from maxparity.graph.ops import (  # noqa: F401
    attention,
    buffers,
    cache,
    collectives,
    control_flow,
    elementwise,
    expert_parallel,
    experts,
    float4,
    float8,
    indexing,
    latent,
    linear,
    norms,
    packed,
    recurrent,
    reductions,
    rope,
    shapes,
)
