"""Qwen2-MoE in MAX. Its layers run in one subgraph, and its shared expert as two shards.

MOE_FAULTS names what its adapter gets wrong, so one compile serves every case.
"""

import os
from dataclasses import replace

import numpy as np
from max.dtype import DType
from max.graph import DeviceRef, ShardingStrategy, TensorValue, Weight, ops
from max.graph.weights import WeightData, WeightsFormat
from max.nn.layer import Module
from max.nn.linear import MLP, Linear
from max.nn.transformer.transformer import forward_sequential_layers
from max.pipelines.architectures.llama3.arch import llama_arch
from max.pipelines.architectures.llama3.llama3 import Llama3
from max.pipelines.architectures.llama3.weight_adapters import convert_safetensor_state_dict
from max.pipelines.lib.graph_specs import GraphSpec

from maxparity import tap

CPU, F32 = DeviceRef.CPU(), DType.float32


class Mixture(Module):
    def __init__(self, config):
        super().__init__()
        width, inner, count = config.hidden_size, config.moe_intermediate_size, config.num_experts
        self.k, self.count = config.num_experts_per_tok, count
        self.gate = Linear(width, count, F32, CPU)
        self.gates = Weight("gates", F32, [count, inner, width], CPU)
        self.ups = Weight("ups", F32, [count, inner, width], CPU)
        self.downs = Weight("downs", F32, [count, width, inner], CPU)
        self.renormalise = Weight("renormalise", F32, [1], CPU)
        self.shared_expert_gate = Linear(width, 1, F32, CPU)
        self.shared_expert = MLP(F32, None, width, config.shared_expert_intermediate_size, [CPU])
        self.shared_expert.sharding_strategy = ShardingStrategy.tensor_parallel(2)
        self.shards = self.shared_expert.shard([CPU, CPU])

    def __call__(self, x):
        scores, ids = ops.top_k(ops.softmax(self.gate(x)), self.k, axis=-1)
        ids, on = tap("choice", ids), TensorValue(self.renormalise)
        scores = scores / (on * ops.sum(scores, axis=-1) + 1 - on)
        every = ops.constant(np.arange(self.count), DType.int64, CPU)
        chosen = ops.equal(ops.unsqueeze(ids, -1), every).cast(F32) * ops.unsqueeze(scores, -1)
        weights = ops.sum(chosen.permute([0, 2, 1]), axis=-1)  # [tokens, experts, 1]
        gate, up = (
            (x @ TensorValue(w).reshape([-1, x.shape[1]]).T).reshape([x.shape[0], self.count, -1])
            for w in (self.gates, self.ups)
        )
        downs = TensorValue(self.downs).permute([0, 2, 1]).reshape([-1, x.shape[1]])
        routed = (ops.silu(gate) * up * weights).reshape([x.shape[0], -1]) @ downs
        first, second = (shard(x) for shard in self.shards)
        return routed + ops.sigmoid(self.shared_expert_gate(x)) * (first + second)


class Net(Llama3):
    def _process_hidden_states(self, h, cache, return_n_logits, offsets):
        def inputs(index, hidden):
            layer = ops.constant(index, DType.uint32, CPU)
            return [layer, hidden[0], cache, self.rope.freqs_cis, offsets]

        (h,) = forward_sequential_layers(
            list(self.layers),
            inputs_for_layer=inputs,
            initial_hidden_states=[h],
            subgraph_layer_groups=[list(range(len(self.layers)))],
            weight_prefix_for_layer=lambda index: f"layers.{index}.",
        )
        return self._postprocess_logits(h, offsets, return_n_logits)


class Model(llama_arch.pipeline_model):
    attention_bias = True

    def _single_device_spec(self, config):
        net = Net(config)
        for layer in net.layers:
            layer.mlp = Mixture(self.huggingface_config)
        net.load_state_dict(self.state_dict, weight_alignment=1)
        inputs = self._bind_graph_inputs(net.input_tree(self.kv_params))
        return GraphSpec(net, "mixture", inputs, weights=net.state_dict())


def adapt(checkpoint, **context):
    state = convert_safetensor_state_dict(checkpoint, **context)
    w = {name: np.from_dlpack(data.data) for name, data in state.items()}
    config, faults = context["huggingface_config"], os.environ.get("MOE_FAULTS", "")
    for n in range(config.num_hidden_layers):
        mlp, order = f"layers.{n}.mlp", list(range(config.num_experts))
        if f"order{n}" in faults:
            order.sort(key=str)
        for part in ("gate", "up", "down"):
            w[f"{mlp}.{part}s"] = np.stack(
                [w.pop(f"{mlp}.experts.{e}.{part}_proj.weight") for e in order]
            )
        if f"turned{n}" in faults:
            w[f"{mlp}.downs"][3] = w[f"{mlp}.downs"][3].T.copy()
        w[f"{mlp}.renormalise"] = np.float32([f"renormalise{n}" in faults])
    return {k: WeightData.from_numpy(np.array(v, order="C"), k) for k, v in w.items()}


ARCHITECTURES = [
    replace(
        llama_arch,
        name="Qwen2MoeForCausalLM",
        pipeline_model=Model,
        weight_adapters={WeightsFormat.safetensors: adapt},
    )
]
