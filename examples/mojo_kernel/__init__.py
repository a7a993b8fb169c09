"""A broken Llama port: its MLP runs a Mojo kernel of its own, which never writes its last rows."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from max.graph import TensorValue, TensorValueLike, ops
from max.nn.linear import MLP
from max.pipelines.architectures.llama3.arch import llama_arch
from max.pipelines.architectures.llama3.model import Llama3Model

import maxparity


@maxparity.kernel("silu_gate")
def silu_gate(gate: Any, up: Any) -> Any:
    """What the kernel should compute. It is optional."""
    return gate * gate.sigmoid() * up


class GatedMLP(MLP):
    def __call__(self, x: TensorValueLike) -> TensorValue:
        gate, up = self.gate_proj(TensorValue(x)), self.up_proj(TensorValue(x))
        (gated,) = ops.custom("silu_gate", gate.device, [gate, up], [gate.type])
        return self.down_proj(gated.tensor)


class Model(Llama3Model):
    def _single_device_spec(self, config: Any) -> Any:
        spec = super()._single_device_spec(config)
        for layer in spec.module.layers:
            layer.mlp.__class__ = GatedMLP
        return replace(spec, custom_extensions=[Path(__file__).parent / "kernels"])


ARCHITECTURES = [replace(llama_arch, pipeline_model=Model)]
