import numpy as np
import torch
from safetensors.torch import load_file

from maxparity.plan.models import resolve_model
from maxparity.runners.rows import token_rows
from maxparity.runners.widen import widen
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
    assert [(tap, rows.shape, start) for tap, rows, start in token_rows(values, 5)] == [
        ("batched:out", (5, 8), 0),
        ("heads:out", (5, 12), 0),
        ("norm:out", (5, 8), 0),
        ("head:out", (1, 9), 4),
        ("twice:out", (5, 2), 0),
        ("twice#2:out", (5, 3), 0),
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
