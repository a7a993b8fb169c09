"""fp8: the floor is measured with the scheme, and what cannot be emulated is not judged."""

import json

import numpy as np
import pytest
import torch

from maxparity.compare.measure import float8
from maxparity.plan.precision import checkpoint_scheme
from support.models import edit_weights


@pytest.mark.parametrize(
    "scheme",
    [
        {},
        pytest.param(
            {"weights": "block", "activations": "block", "block": 32, "kv_cache": True},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_right_candidate_is_parity(verdict_of, scheme):
    assert verdict_of(encoding="fp8", quantisation=scheme).verdict == "parity"


def quantised_copy(tiny, folder, declared, edit):
    edit_weights(tiny, folder, edit)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": declared}))
    return folder


@pytest.mark.slow
def test_an_fp8_checkpoint_declares_its_own_scheme(verdict_of, tiny, tmp_path):
    def quantise(weights):
        for name in [name for name in weights if "_proj" in name]:
            scale = weights[f"{name}_scale"] = weights[name].abs().amax(1, keepdim=True) / 448
            weights[name] = (weights[name] / scale).to(torch.float8_e4m3fn)

    model = quantised_copy(tiny, tmp_path / "m", {"quant_method": "fbgemm_fp8"}, quantise)
    assert verdict_of(model=model, reference=tiny).verdict == "parity"


def test_a_scheme_that_cannot_be_emulated_is_inconclusive(verdict_of, tiny, tmp_path):
    verdict = verdict_of(model=quantised_copy(tiny, tmp_path / "m", {"quant_method": "awq"}, len))
    assert (verdict.verdict, verdict.findings) == ("inconclusive", [])
    assert "awq" in verdict.summary


def test_compressed_tensors_is_read():
    part = {"type": "float", "num_bits": 8}
    group = {
        "weights": part | {"strategy": "channel"},
        "input_activations": part | {"strategy": "tensor"},
    }
    config = {"quant_method": "compressed-tensors", "config_groups": {"g": group}, "ignore": ["x"]}
    scheme = checkpoint_scheme(config)
    assert (scheme.weights, scheme.activations, scheme.ignore) == ("row", "tensor", ["x"])
    group["weights"]["num_bits"] = 4
    assert checkpoint_scheme(config) is None


def test_codes_and_block_scales_decode_as_in_pytorch():
    codes = torch.arange(256, dtype=torch.uint8)
    np.testing.assert_array_equal(
        float8.decode(codes.numpy()), codes.view(torch.float8_e4m3fn).float()
    )
    scaled = float8.scaled(np.ones((200, 4), np.float32), np.float32([[2], [3]]))
    assert scaled[[0, 127, 128, 199], 0].tolist() == [2, 2, 3, 3]
