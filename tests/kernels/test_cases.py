"""The cases that a kernel gets, and what the oracle expects of them. Nothing is compiled."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from maxparity.graph.data import Op, ValueType
from maxparity.graph.dims import Dims
from maxparity.graph.numbers import Memory
from maxparity.graph.ops.cache import KEYS, VALUES, Cache, in_use
from maxparity.kernels.batches import batches, shrunk
from maxparity.kernels.oracle import expected, limits_of
from maxparity.records.serving import Runtime


def kinds(*dtypes, device="cpu:0"):
    return [ValueType(dtype, Dims(), device) for dtype in dtypes]


def test_a_model_gets_only_the_batches_that_it_can_meet():
    whole = batches(Runtime(max_length=2304, max_batch_size=33, page_size=128), generates=True)
    assert {((0, tokens),) for tokens in (*range(1, 18), 127, 128, 129)} < set(whole)
    assert ((2100, 70),) in whole
    assert max(map(len, whole)) == 33
    limits = {"chunked_prefill": False, "prefix_caching": False}
    bound = batches(Runtime(max_length=200, max_batch_size=2, **limits), generates=True)
    requests = [request for batch in bound for request in batch]
    assert max(map(len, bound)) == 2
    assert max(map(sum, requests)) < 200
    assert {tokens for cached, tokens in requests if cached} == {1}
    encoder = batches(Runtime(max_length=512, max_batch_size=4), generates=False)
    assert not any(cached for batch in encoder for cached, _ in batch)


@settings(derandomize=True, max_examples=50)
@given(st.integers(1, 300))
def test_a_failure_shrinks_to_the_fewest_keys_that_show_it(keys):
    def fails(batch):
        return any(sum(request) >= keys for request in batch)

    (request,) = shrunk(((3, 1), (300, 1), (128, 1), (40, 1)), fails)
    assert sum(request) == keys


def test_the_oracle_computes_in_float64_and_leaves_pytorch_as_it_was():
    x = torch.tensor([[1e8, 1, -1e8]])
    op = Op("matmul", (0, 1), (2,))
    found = expected(op, kinds(*["float32"] * 3), [x, torch.ones(3, 1)], [(1, 1)])
    assert found["out0"].tolist() == [[1]]
    assert torch.get_default_dtype() == torch.float32


def test_a_choice_between_equals_is_left_open():
    x = torch.tensor([[1.0, 3, 2, 0], [5, 4, 4, 0]])
    op = Op("top_k", (0,), (1, 2), {"k": 2, "axis": 1})
    found = expected(op, kinds("float32", "float32", "int64"), [x], [(2, 2)] * 2)
    assert found["out0"].tolist() == [[3, 2], [5, 4]]
    np.testing.assert_array_equal(found["out1"], [[1, 2], [np.nan, np.nan]])


@pytest.mark.parametrize(
    ("types", "limits"),
    [
        (kinds("float32", "float32", "int64"), [1e-4, 0]),
        (kinds("float32", "float32", "int64", device="gpu:0"), [2e-3, 0]),
        (kinds("bfloat16", "float32", "int64"), [2e-2, 0]),
    ],
)
def test_a_limit_follows_the_types_and_whole_numbers_have_none(types, limits):
    assert list(limits_of(Op("top_k", (0,), (1, 2)), types).values()) == limits


@pytest.mark.parametrize("stride", [-1, 2 * 5 * 4 * 6, 2 * 5 * 4 * 6 + 12])
def test_a_cut_cache_holds_what_the_whole_one_does(stride):
    blocks, table = torch.randn(9, 2, 5, 4, 2, 3), torch.tensor([[6, 1], [3, 8]])
    lengths, layer = torch.zeros(2), torch.tensor(1)
    whole = Cache([Memory(blocks), torch.tensor([stride]), lengths, table, 0, 0], layer)
    few, own_stride, own_table = in_use(blocks, torch.tensor([stride]), table, layers=2)
    cut = Cache([Memory(few), own_stride, lengths, own_table, 0, 0], layer)
    assert few.shape == (4, 2, 2, 4, 2, 3)
    for side, request, count in ((KEYS, 0, 8), (VALUES, 0, 8), (VALUES, 1, 4)):
        positions = torch.arange(count)
        assert torch.equal(cut.read(side, request, positions), whole.read(side, request, positions))
