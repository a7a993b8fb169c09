import numpy as np
import torch
from safetensors.torch import load_file

from maxparity.plan.models import resolve_model
from maxparity.records.taps import Tap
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
