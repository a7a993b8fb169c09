"""A broken Llama port: its MLP uses GELU, where the checkpoint was trained with SiLU."""

from dataclasses import replace
from typing import Any

from max.graph import TensorValue, TensorValueLike, ops
from max.nn.linear import MLP
from max.pipelines.architectures.llama3.arch import llama_arch
from max.pipelines.architectures.llama3.model import Llama3Model


class GatedMLP(MLP):
    def __call__(self, x: TensorValueLike) -> TensorValue:
        gate, up = self.gate_proj(TensorValue(x)), self.up_proj(TensorValue(x))
        return self.down_proj(ops.gelu(gate) * up)


class Model(Llama3Model):
    def _single_device_spec(self, config: Any) -> Any:
        spec = super()._single_device_spec(config)
        for layer in spec.module.layers:
            layer.mlp.__class__ = GatedMLP
        return spec


ARCHITECTURES = [replace(llama_arch, pipeline_model=Model)]
