"""The evaluator against MAX's compiled kernels. Many cases share each compile."""

import gguf
import numpy as np
import pytest
import torch
from max.dtype import DType
from max.graph import DeviceRef, Graph, TensorType, ops
from max.graph.quantization import QuantizationEncoding

from maxparity.graph.ops.table import TABLE, evidence_of
from support import kernels
from support.evaluated import compile_graph, evaluate, evaluator_of, execute
from support.gguf_file import random_rows

pytestmark = pytest.mark.slow
SEEDS = range(12)
CASES = [(graph, case) for graph, cases in kernels.GRAPHS.items() for case in cases]


@pytest.fixture(scope="module")
def pairs(request):
    """For each case, the compiled and the evaluated value of every result and buffer."""
    cases = kernels.GRAPHS[request.param]
    evaluator = evaluator_of(lambda: kernels.build(cases)[0])
    graph, inputs, labels = kernels.build(cases)
    model, found = compile_graph(graph), {label: [] for label in cases}
    for seed in SEEDS:
        drawn = kernels.draw(seed)
        arrays = [drawn[name] for _, name in inputs]
        compiled, evaluated = execute(model, arrays), evaluate(evaluator, arrays)
        for label, *pair in zip(labels, compiled[0], evaluated[0], strict=True):
            found[label].append(pair)
        for (label, _), *pair in zip(inputs, compiled[1], evaluated[1], strict=True):
            if label and not torch.equal(*pair):  # most of a cache is never written
                differs = pair[0] != pair[1]
                found[label].append([values[differs] for values in pair])
            elif label:
                found[label].append([values.flatten()[:1] for values in pair])
    assert {op.kind for op in evaluator.unknown} == set()
    return found


@pytest.mark.parametrize(("pairs", "case"), CASES, indirect=["pairs"], scope="module")
def test_the_evaluator_computes_what_the_kernel_does(pairs, case):
    assert len(pairs[case]) >= len(SEEDS)
    for compiled, evaluated in pairs[case]:
        torch.testing.assert_close(
            evaluated.double(), compiled.double(), rtol=2e-5, atol=2e-5, equal_nan=True
        )


def test_q4_0_leaves_the_rows_past_its_width_unwritten():
    rows = random_rows(np.random.default_rng(0), "Q4_0", 100, 64)

    def build():
        kind = TensorType(DType.uint8, rows.shape, DeviceRef.CPU())
        return Graph("tall", lambda x: ops.dequantize(QuantizationEncoding.Q4_0, x), [kind])

    (compiled,), _ = execute(compile_graph(build()), [rows])
    (evaluated,), _ = evaluate(evaluator_of(build), [rows])
    right = gguf.dequantize(rows, gguf.GGMLQuantizationType.Q4_0)
    written = [True] * 64 + [False] * 36
    assert (compiled.numpy() == right).all(1).tolist() == written
    assert torch.equal(evaluated[:64], compiled[:64])
    assert evaluated[64:].isnan().all()


def test_every_op_that_claims_a_kernel_as_evidence_has_a_case():
    graph = evaluator_of(lambda: kernels.build(kernels.CASES)[0]).graph
    tested = {op.kind for op in graph.body.walk() if evidence_of(op, graph) == "kernel"}
    claimed = {kind for kind, definition in TABLE.items() if definition.evidence == "kernel"}
    assert claimed - tested == set()
