"""Builds the MAX architecture of one case."""

from dataclasses import replace

import ml_dtypes
import numpy as np
from max.driver import Buffer
from max.dtype import DType
from max.graph.weights import WeightData, WeightsFormat
from max.pipelines.architectures.llama3.arch import llama_arch
from max.pipelines.architectures.llama3.llama3 import Llama3
from max.pipelines.architectures.llama3.weight_adapters import convert_safetensor_state_dict
from max.pipelines.lib.graph_specs import GraphSpec

from .edits import apply_edits
from .max_layers import Switchable

_SPEC = {}


def adapt(checkpoint, **context):
    state = convert_safetensor_state_dict(checkpoint, **context)
    if not _SPEC.get("edits"):
        return state
    w = {name: _float32(data) for name, data in state.items()}
    apply_edits(w, _SPEC["edits"])
    return {name: _like(state[name], np.array(values, order="C")) for name, values in w.items()}


def _float32(data):
    buffer = Buffer.from_dlpack(data.data)
    if data.dtype != DType.bfloat16:
        return buffer.to_numpy()
    return buffer.view(DType.uint16).to_numpy().view(ml_dtypes.bfloat16).astype(np.float32)


def _like(data, values):
    if data.dtype != DType.bfloat16:
        return WeightData.from_numpy(values, data.name)
    bits = Buffer.from_numpy(values.astype(ml_dtypes.bfloat16).view(np.uint16))
    return replace(data, data=bits.view(DType.bfloat16))


class Model(llama_arch.pipeline_model):
    """`max serve` pickles this and the adapter by name, so neither can be a closure."""

    def _single_device_spec(self, config):
        config = replace(config, **_SPEC.get("config", {}))
        if _SPEC["graph"] == "stock":
            module, extra = Llama3(config), {}
            if _SPEC.get("post_norm"):
                for layer in module.layers:
                    layer.__class__ = _post_norm(type(layer))
        else:
            module = Switchable(config, self.huggingface_config, _SPEC)
            extra = module.switch_weights()
        module.load_state_dict(self.state_dict | extra, weight_alignment=1, strict=False)
        inputs = self._bind_graph_inputs(module.input_tree(self.kv_params))
        return GraphSpec(module, "llama3", inputs, weights=module.state_dict())


def architecture(spec):
    _SPEC.update(spec)
    return replace(
        llama_arch,
        name=spec["architecture"],
        pipeline_model=Model,
        weight_adapters={WeightsFormat.safetensors: adapt},
    )


def _post_norm(block):
    class PostNorm(block):
        def __call__(self, layer_idx, x, kv_collection, freqs_cis, input_row_offsets):
            attended = self.self_attn(layer_idx, x, kv_collection, freqs_cis, input_row_offsets)
            h = self.input_layernorm(x + attended)
            return self.post_attention_layernorm(h + self.mlp(h))

    return PostNorm
