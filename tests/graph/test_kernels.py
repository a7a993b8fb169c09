"""The evaluator against MAX's compiled kernels. All cases share one compile."""

import pytest
import torch

from maxparity.graph.ops.table import TABLE, evidence_of
from support import kernels
from support.evaluated import compile_graph, evaluate, evaluator_of, execute

pytestmark = pytest.mark.slow
SEEDS = range(12)


@pytest.fixture(scope="module")
def evaluator():
    return evaluator_of(lambda: kernels.build(kernels.CASES)[0])


@pytest.fixture(scope="module")
def pairs(evaluator):
    """For each case, the compiled and the evaluated value of every result and buffer."""
    graph, inputs, labels = kernels.build(kernels.CASES)
    model, found = compile_graph(graph), {label: [] for label in kernels.CASES}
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
    return found


@pytest.mark.parametrize("case", kernels.CASES)
def test_the_evaluator_computes_what_the_kernel_does(pairs, case):
    assert len(pairs[case]) >= len(SEEDS)
    for compiled, evaluated in pairs[case]:
        torch.testing.assert_close(
            evaluated.double(), compiled.double(), rtol=2e-5, atol=2e-5, equal_nan=True
        )


def test_no_op_of_the_cases_fell_back_on_a_stand_in(pairs, evaluator):
    assert {op.kind for op in evaluator.unknown} == set()


def test_every_op_that_claims_a_kernel_as_evidence_has_a_case(evaluator):
    graph = evaluator.graph
    tested = {op.kind for op in graph.body.walk() if evidence_of(op, graph) == "kernel"}
    claimed = {kind for kind, definition in TABLE.items() if definition.evidence == "kernel"}
    assert claimed - tested == set()
