"""Small MAX ports that reuse the built-in Llama's graph, and so its compile."""

import textwrap

_HEADER = """\
from dataclasses import replace

import numpy as np
from max.graph.weights import WeightData, WeightsFormat
from max.pipelines.architectures.llama3.arch import llama_arch
from max.pipelines.architectures.llama3.weight_adapters import convert_safetensor_state_dict
"""
_ADAPTER = """
def adapt(checkpoint, **context):
    state = convert_safetensor_state_dict(checkpoint, **context)
    w = {{name: np.from_dlpack(data.data).copy() for name, data in state.items()}}
{body}
    return {{name: WeightData.from_numpy(np.ascontiguousarray(v), name) for name, v in w.items()}}

ARCHITECTURES = [replace(llama_arch, weight_adapters={{WeightsFormat.safetensors: adapt}})]
"""
SINKS = """
from max.dtype import DType
from max.graph import ops
from max.nn.attention import attention_with_rope as layer

def attend(*given, input, kernel=layer.flash_attention_ragged, **rest):
    sinks = ops.constant(np.ones(int(input.shape[1]), "f4"), DType.float32, input.device)
    return kernel(*given, input=input, sink_weights=sinks, **rest)

layer.flash_attention_ragged = attend
ARCHITECTURES = [replace(llama_arch)]
"""


def write_port(folder, source):
    folder.mkdir(exist_ok=True)
    (folder / "__init__.py").write_text(_HEADER + textwrap.dedent(source))
    return folder


def write_adapter_port(folder, body):
    """`body` edits `w`, the weights as NumPy arrays."""
    return write_port(folder, _ADAPTER.format(body=textwrap.indent(textwrap.dedent(body), "    ")))


_MLP = """
from max.dtype import DType
from max.graph import ops
from max.nn.linear import MLP

class Changed(MLP):
    def __call__(self, x):
        gate, up = self.gate_proj(x), self.up_proj(x)
{body}

class Model(llama_arch.pipeline_model):
    def _single_device_spec(self, config):
        spec = super()._single_device_spec(config)
        spec.module.layers[1].mlp.__class__ = Changed
        return spec

ARCHITECTURES = [replace(llama_arch, pipeline_model=Model)]
"""


def write_mlp_port(folder, body, rest=""):
    """`body` finishes the MLP of layer 1 from `gate` and `up`."""
    source = _MLP.format(body=textwrap.indent(textwrap.dedent(body), " " * 8))
    return write_port(folder, source + textwrap.dedent(rest))


def line_of(port, text):
    lines = (port / "__init__.py").read_text().splitlines()
    (number,) = (at for at, line in enumerate(lines, start=1) if text in line)
    return number
