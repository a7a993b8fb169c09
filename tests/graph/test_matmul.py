"""A weight that is large enough goes through another library than a small one."""

import pytest
import torch

from maxparity.compare.measure.floor import LOCAL_RULES
from maxparity.graph.ops.linear import LEAST_FOR_ONEDNN, matmul

WIDTH = 4096


@pytest.mark.parametrize("rows", [(), (0,), (1,), (37,), (2, 3, 5)])
@pytest.mark.parametrize("is_transposed", [True, False])
def test_a_large_product_errs_by_no_more_than_float32_does(rows, is_transposed):
    seeded = torch.Generator().manual_seed(0)
    x = torch.randn(*rows, 2 * WIDTH, generator=seeded)[..., ::2]
    weight = torch.randn(LEAST_FOR_ONEDNN // WIDTH, WIDTH, generator=seeded).T
    found, exact = matmul(x, weight if is_transposed else weight.contiguous()), x.double()
    exact = exact @ weight.double()
    assert (found.shape, found.dtype) == (exact.shape, torch.float32)
    assert (found - exact).norm() <= 2 * LOCAL_RULES["float32"].least * exact.norm()


def test_a_value_that_is_not_finite_spoils_only_its_row_of_a_large_product():
    x = torch.ones(3, WIDTH)
    x[0, 5], x[1, 7] = torch.nan, torch.inf
    found = matmul(x, torch.ones(LEAST_FOR_ONEDNN // WIDTH, WIDTH).T)
    expected = torch.tensor([[torch.nan], [torch.inf], [WIDTH]]).expand_as(found)
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
