import numpy as np
import torch
from safetensors.torch import load_file

from maxparity.candidate.max_pipeline.float32_copy import widen
from maxparity.candidate.rows import gather_shards, token_rows
from maxparity.records.taps import Tap
from maxparity.store.checkpoints.models import resolve_model
from support.models import edit_weights


def test_values_become_one_row_a_token():
    values = [
        ("batched:out", np.ones((1, 5, 8))),
        ("heads:out", np.ones((15, 4))),
        ("norm:out", np.ones((1, 8))),
        ("norm:out", np.ones((5, 8))),
        ("head:out", np.ones((1, 9))),
        ("twice:out", np.ones((5, 2))),
        ("twice:out", np.ones((5, 3))),
        ("offsets:in", np.ones(2)),
    ]
    found = token_rows([(Tap.parse(name), value) for name, value in values], 5)
    assert [(tap.name, rows.shape) for tap, rows in found] == [
        ("batched:out", (5, 8)),
        ("heads:out", (5, 12)),
        ("norm:out", (5, 8)),
        ("head:out", (1, 9)),
        ("twice:out", (5, 2)),
        ("twice#2:out", (5, 3)),
    ]


def test_widening_is_exact(tiny, tmp_path):
    def narrow(weights):
        weights.update({name: tensor.bfloat16() for name, tensor in weights.items()})
        weights["model.norm.weight"] = weights["model.norm.weight"].half()

    source = edit_weights(tiny, tmp_path / "narrow", narrow)
    copy = widen(resolve_model("model", str(source)), tmp_path / "wide")
    wide = load_file(copy.path / "model.safetensors")
    for name, tensor in load_file(source / "model.safetensors").items():
        assert wide[name].dtype == torch.float32
        assert torch.equal(wide[name], tensor.float())


def test_replicas_that_round_differently_are_not_summed():
    x = np.linspace(1, 2, 12).reshape(3, 4)
    values = [
        (Tap("norm", end, shard=n), x * (1 + n / 256)) for n in (0, 1) for end in ("in", "out")
    ]
    np.testing.assert_array_equal(dict(gather_shards(values))[Tap("norm", "out")], x)


def test_shards_with_their_own_tokens_follow_each_other():
    x = np.arange(16.0).reshape(4, 4)
    values = [(Tap("mlp", "out", shard=n, rows=f"rows_{n}"), x[2 * n : 2 * n + 2]) for n in (0, 1)]
    np.testing.assert_array_equal(gather_shards(values)[0][1], x)


def test_the_shards_of_a_fused_projection_give_no_tap():
    values = [(Tap("attn.qkv_proj", "out", shard=n), np.full((2, 6), n + 1.0)) for n in (0, 1)]
    assert gather_shards(values) == []
