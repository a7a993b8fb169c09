"""Everything that differs between the tested versions of MAX, 26.6 and 26.7."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from max.engine import InferenceSession
from max.graph import TensorValue
from max.pipelines.lib import log_probabilities
from max.pipelines.lib.pipeline_variants import text_generation


@contextmanager
def without_sampler() -> Iterator[None]:
    """Leave out the sampler, which raises on NaN logits, and logprobs. Each costs a compile."""
    load, absent = InferenceSession.load, object()

    def load_model(session: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        return None if graph is absent else load(session, graph, *args, **kwargs)

    sampler: tuple[str, Any] = ("token_sampler", absent)
    if hasattr(text_generation, "load_sampler_graphs"):  # 26.7
        from max.pipelines.lib.graph_specs import CompiledArtifacts  # noqa: PLC0415

        sampler = ("load_sampler_graphs", (CompiledArtifacts(), defaultdict(lambda: None)))
    with (
        patch.object(InferenceSession, "load", load_model),
        patch.object(text_generation, sampler[0], return_value=sampler[1]),
        patch.object(log_probabilities, "log_probabilities_ragged_graph", return_value=absent),
    ):
        yield


def graph_values(tensor: Any) -> tuple[list[Any], bool]:
    """Return a ModuleV3 tensor's value on each device, and whether those are replicas."""
    if not (values := getattr(tensor, "graph_values", None)):  # 26.6
        return [TensorValue(tensor)], True
    placements = tensor.placements if len(values) > 1 else ()
    return list(values), all(type(kind).__name__ == "Replicated" for kind in placements)
