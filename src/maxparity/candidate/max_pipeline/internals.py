"""What an upgrade of MAX may break: its private names, and what differs between 26.6 and 26.7.

No other module names one, but for compiled/one_op.py, which must run without maxparity.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from max import _core, mlir
from max._entrypoints.cli.config import pipeline_config_options
from max._entrypoints.pipelines import cli_serve, main
from max._mlir import ir
from max.driver import CPU
from max.engine import CompiledModel, InferenceSession
from max.graph import TensorValue, buffer_utils
from max.graph import graph as graph_module
from max.graph.weights import SafetensorWeights
from max.nn.layer.layer import _call_with_hooks as with_hooks
from max.nn.moe import expert_parallel
from max.pipelines.lib import log_probabilities
from max.pipelines.lib.arch_lookup import ARCH_LOOKUP
from max.pipelines.lib.memory_estimation import MemoryEstimator
from max.pipelines.lib.pipeline_variants import text_generation

from maxparity.patching import Patches

# The `max` program, the parser of `max serve`, and what turns its options into a config.
__all__ = ["cli_serve", "ir", "main", "pipeline_config_options", "with_hooks"]

HOOKED_CALL = "__call_with_hooks"  # the name of the function that `with_hooks` returns
NATIVE_PACKAGE = "max._core"
SIZES_LAUNCHES = "max.nn.kv_cache.cache_params"  # the module that calls these native functions
LAUNCH_OF_ATTENTION, LAUNCH_OF_LATENT = "mha_decode_num_partitions", "mla_dispatch_args_scalar"

# Functions that we replace, each as its owner and its name.
LOCATE_OP = graph_module, "_location"
BUILD_KERNELS = graph_module, "_build_mojo_source_package"
RUN_EXPERTS_ACROSS_DEVICES = expert_parallel, "_ep_forward"  # in place of a mixture's `__call__`
DEFINE_FOR_KERNELS = InferenceSession, "_set_mojo_define"
SIZE_KV_CACHE = MemoryEstimator, "_calculate_kv_cache_size"
MEASURE_FREE_MEMORY = MemoryEstimator, "_free_memory"


def model_of(pipeline: Any) -> Any:
    """The pipeline's public `execute` always samples."""
    return pipeline._pipeline_model


def forget_ports() -> None:
    """Or MAX imports and registers each port only once."""
    ARCH_LOOKUP._imported_custom_arch_specs.clear()


def forget_casts() -> None:
    """MAX keeps the graphs that cast weights, so a later load would number its values otherwise."""
    getattr(buffer_utils, "_CAST_MODELS", {}).clear()


def forget_configs() -> None:
    """MAX keeps each Hugging Face config that it has read, and a port may write to it."""
    from max.pipelines.lib._hf_config import _config_cache  # noqa: PLC0415

    _config_cache.clear()


def avoids_vendor_matmuls(config: Any) -> bool:
    return bool(getattr(config, "_disable_vendor_blas_fallback", bool)())


def chat_tools(routes: Any, tools: Any, policy: Any) -> Any:
    """Convert a request's tools, as the server's `routes` do."""
    return routes._convert_chat_completion_tools_to_token_generator_tools(tools, policy=policy)


def weights_in_memory(buffers: Mapping[str, Any]) -> Any:
    places = dict.fromkeys(buffers, 0)
    return SafetensorWeights(
        [], tensors=set(buffers), tensors_to_file_idx=places, _st_weight_map=buffers
    )


def empty_compiled_model(graph_names: tuple[str, ...]) -> Any:
    compiled = CompiledModel(None, None)
    compiled._graph_names = graph_names  # what `init` asks for
    return compiled


def is_at_top_level(graph: Any) -> bool:
    """Say whether new ops go outside any branch, loop or side stream."""
    return bool(graph._current_block == graph._graph_body)


def is_subgraph(graph: Any) -> bool:
    return bool(graph._has_chain_input)


def handle_of(value: Any) -> Any:
    """ModuleV3 wraps one graph value in many objects, which all have this handle."""
    return value._mlir_value


def top_operation(module: Any) -> Any:
    return mlir.Operation._CAPICreate(module.mlir_module._CAPIPtr)


def kernel_libraries(graph: Any) -> tuple[str, ...]:
    """Take the operation of a graph."""
    name = graph_module._KERNEL_LIBRARY_PATHS_ATTR_NAME
    return tuple(path.value for path in graph.attributes[name]) if name in graph.attributes else ()


def constant_buffer(operation: Any, dtype: Any, shape: list[int]) -> Any:
    value = _core.Operation._from_cmlir(operation).value
    return _core.graph._buffer_from_constant_attr(value, dtype, shape, CPU())


@contextmanager
def without_sampler() -> Iterator[None]:
    """Leave out the sampler, which raises on NaN logits, and logprobs. Each costs a compile."""
    absent = object()

    def load_model(session: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        return None if graph is absent else load(session, graph, *args, **kwargs)

    with Patches() as patches:
        load = patches.set(InferenceSession, "load", load_model)
        patches.set(log_probabilities, "log_probabilities_ragged_graph", lambda *_, **__: absent)
        if hasattr(text_generation, "load_sampler_graphs"):  # 26.7
            from max.pipelines.lib.graph_specs import CompiledArtifacts  # noqa: PLC0415

            nothing: Any = CompiledArtifacts(), defaultdict(lambda: None)
            patches.set(text_generation, "load_sampler_graphs", lambda *_, **__: nothing)
        else:
            patches.set(text_generation, "token_sampler", lambda *_, **__: absent)
        yield


def graph_values(tensor: Any) -> tuple[list[Any], bool]:
    """Return a ModuleV3 tensor's value on each device, and whether those are replicas."""
    if not (values := getattr(tensor, "graph_values", None)):  # 26.6
        return [TensorValue(tensor)], True
    placements = tensor.placements if len(values) > 1 else ()
    return list(values), all(type(kind).__name__ == "Replicated" for kind in placements)
