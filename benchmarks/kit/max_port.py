"""Builds the MAX architecture of one case."""

from dataclasses import replace

import numpy as np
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
    w = {name: np.from_dlpack(data.data) for name, data in state.items()}
    apply_edits(w, _SPEC.get("edits", []))
    return {k: WeightData.from_numpy(np.array(v, order="C"), k) for k, v in w.items()}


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
