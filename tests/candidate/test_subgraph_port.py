"""A mixture of experts on real MAX."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from maxparity.api import open_run
from support.checkout import ROOT, copy_checkout, snakemake
from support.models import MIXTURES, save_model

pytestmark = pytest.mark.slow


def test_experts_in_a_subgraph_with_shards_and_a_marked_value(tmp_path, monkeypatch):
    monkeypatch.setenv("MOE_FAULTS", "order1 renormalise2")
    sizes = {"hidden_size": 128, "head_dim": 32}
    model = save_model(tmp_path / "model", "qwen2_moe", **MIXTURES["qwen2_moe"], **sizes)
    outcome = snakemake(
        copy_checkout(tmp_path),
        devices="cpu",
        model=model,
        custom_architectures=ROOT / "tests/support/moe_port",
        search_seconds=0,  # a variable switches its faults on, so no line is wrong
    )
    assert outcome.sites == ["layers.1.mlp", "layers.2.mlp"]
    assert outcome.causes == [
        ("expert_order", "confirmed"),
        ("router_renormalisation", "confirmed"),
    ]
    assert any(
        "experts are not the reference's for 0 of" in note for note in outcome.verdict["notes"]
    )
    tap = "layers.2.mlp.shared_expert"
    x, gathered = (
        open_run(outcome.out).tensor("candidate", f"{tap}:{end}") for end in ("in", "out")
    )
    whole = AutoModelForCausalLM.from_pretrained(model).model.get_submodule(tap)
    np.testing.assert_allclose(gathered, whole(torch.tensor(x)).detach(), atol=1e-4)
