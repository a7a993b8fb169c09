"""A lack of memory ends its stage, so that no weakened result is stored."""

import pytest
import torch

from maxparity.diagnose.op_diff import recording
from maxparity.diagnose.skipping import Skipped
from support.pipeline import run_stages


def allocate_too_much(*_):
    torch.empty(1 << 60, dtype=torch.uint8)


def test_a_cause_is_skipped_for_any_other_error():
    skipped = Skipped()
    with skipped.if_it_raises("a cause", "norm"):
        torch.ones(2) @ torch.ones(3)
    with pytest.raises(RuntimeError), skipped.if_it_raises("another", "norm"):
        allocate_too_much()
    assert [gap.check for gap in skipped.gaps()] == ["a cause at norm"]


def test_a_diagnosis_that_was_cut_short_is_not_stored(verdict_of, settings, tmp_path, monkeypatch):
    fault = "net.layers[1].mlp.register_forward_hook(lambda *args: args[2].clamp(max=0.0625))"
    monkeypatch.setattr(recording, "record_modules", allocate_too_much)
    with pytest.raises(RuntimeError, match="allocate"):
        verdict_of(fault)
    route = run_stages(settings | {"candidate_patch": str(tmp_path / "fault.py")}, until="compare")
    assert not route.entry("bisect").verify()
