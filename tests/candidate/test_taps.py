"""What the taps add to real MAX graphs, in both module APIs. Tracing needs no compile.

MAX is imported inside the tests, which keeps it out of `pixi run test`.
"""
# ruff: noqa: PLC0415

import pytest

pytestmark = pytest.mark.slow


def tapped(trace):
    from maxparity.candidate.max_pipeline.tapping import tapping

    with tapping() as taps:
        graph = trace()
    (layout,) = taps.layouts.values()
    return graph, {tap.name: at for tap, at in layout.taps}, [tap.name for tap, _ in layout.taps]


def test_max_nn_taps_are_float32_named_by_path_and_skip_super_calls():
    from max.dtype import DType
    from max.graph import DeviceRef, TensorType
    from max.nn.layer import LayerList, Module

    class Double(Module):
        def __call__(self, x):
            return x + x

    class Shifted(Double):
        def __call__(self, x):
            return super().__call__(x) + 1

    class Net(Module):
        def __init__(self):
            super().__init__()
            self.layers = LayerList([Double(), Shifted()])

        def __call__(self, x):
            return self.layers[1](self.layers[0](x))

    rows = TensorType(DType.float64, ["tokens", 4], DeviceRef.CPU())
    graph, index, names = tapped(lambda: Net().trace(rows))
    assert names == ["layers.0:in", "layers.0:out", "layers.1:in", "layers.1:out"]
    assert index["layers.0:out"] == index["layers.1:in"]
    assert [kind.dtype for kind in graph.output_types] == [DType.float64] + [DType.float32] * 3


def test_modulev3_taps_are_named_by_path():
    from max.dtype import DType
    from max.experimental.nn import Module
    from max.graph import DeviceRef, TensorType

    class Double(Module):
        def forward(self, x):
            return x + x

    class Net(Module):
        def __init__(self):
            self.first, self.second = Double(), Double()

        def forward(self, x):
            return self.second(self.first(x))

    rows = TensorType(DType.float32, ["tokens", 4], DeviceRef.CPU())
    staged, _, names = tapped(lambda: Net().trace(rows))
    assert names == ["first:in", "first:out", "second:in", "second:out"]
    assert len(staged.graph.output_types) == 4


def test_modulev3_layers_in_a_subgraph_are_each_tapped():
    from max.dtype import DType
    from max.experimental.compilation import as_subgraph
    from max.experimental.nn import Module
    from max.experimental.nn.sequential import ModuleList
    from max.graph import DeviceRef, TensorType

    from maxparity import tap

    class Block(Module):
        def forward(self, x):
            return tap("half", x + x) + x

    class Net(Module):
        def __init__(self):
            self.layers = ModuleList([Block(), Block()])

        def forward(self, x):
            for n, layer in enumerate(self.layers):
                x = as_subgraph(layer, name="block", prefix=f"layers.{n}.")(x)
            return x

    rows = TensorType(DType.float32, ["tokens", 4], DeviceRef.CPU())
    staged, _, names = tapped(lambda: Net().trace(rows))
    assert str(staged.graph).count("mo.call") == 2
    assert names == [f"layers.{n}{end}" for n in (0, 1) for end in (".half:out", ":in", ":out")]
    assert tap("outside", rows) is rows


def test_a_bound_weight_may_be_a_bfloat16_scalar():
    import torch

    from maxparity.candidate.max_pipeline.buffers import bound_weights

    ((_, values),) = bound_weights({"scale": torch.tensor(1.5, dtype=torch.bfloat16)})
    assert (values.shape, values) == ((), 1.5)


def test_bfloat16_logits_of_a_compiled_model_are_read_as_float32():
    import torch

    from maxparity.candidate.max_pipeline.buffers import as_buffer, to_numpy

    logits = torch.tensor([[1.5, -3e38, torch.inf], [0.1, 0, 7]], dtype=torch.bfloat16)
    assert torch.equal(torch.from_numpy(to_numpy(as_buffer(logits))), logits.float())
