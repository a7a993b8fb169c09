import psutil
import torch

from maxparity.store.dumps import spill


def test_results_past_the_budget_keep_their_values_and_hold_no_file_open(monkeypatch):
    monkeypatch.setattr(spill, "BUDGET_BYTES", 3 << 20)
    held, files = spill.Spill(), psutil.Process().num_fds()
    first, second = torch.randn(2, 512, 1024, generator=torch.Generator().manual_seed(0))
    assert held.keep(first) is first
    for tensor in (second.T, second.bfloat16(), second.long()):
        mapped = held.keep(tensor)
        assert mapped.data_ptr() != tensor.data_ptr()
        assert (mapped.dtype, torch.equal(mapped, tensor)) == (tensor.dtype, True)
    assert psutil.Process().num_fds() == files
