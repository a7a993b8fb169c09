"""A broken Llama port: its weight adapter exchanges two weights of one MLP.

Weights are bound after the graph is compiled, so this port reuses the built-in Llama's compile.
"""

from dataclasses import replace
from typing import Any

from max.graph.weights import WeightData, Weights, WeightsFormat
from max.pipelines.architectures.llama3.arch import llama_arch
from max.pipelines.architectures.llama3.weight_adapters import convert_safetensor_state_dict


def adapt(checkpoint: dict[str, Weights], **context: Any) -> dict[str, WeightData]:
    weights = convert_safetensor_state_dict(checkpoint, **context)
    gate, up = "layers.7.mlp.gate_proj.weight", "layers.7.mlp.up_proj.weight"
    weights[gate], weights[up] = weights[up], weights[gate]  # the fault: delete this line
    return weights


ARCHITECTURES = [replace(llama_arch, weight_adapters={WeightsFormat.safetensors: adapt})]
