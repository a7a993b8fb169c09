"""Ports whose modules have names of their own."""

import shutil

import numpy as np
import pytest

from maxparity.api import open_run
from maxparity.candidate.rows import gather_shards
from maxparity.errors import InputError
from maxparity.records.sites import Match
from maxparity.records.taps import Tap
from maxparity.store.tables import read_records
from support.models import edit_weights, save_model

RENAME = """
def rename(parent, *olds):
    for old in olds:
        module = parent._modules.pop(old)
        parent._modules["my_" + old[::-1]] = module
        object.__setattr__(parent, old, module)
blocks = net.layers if hasattr(net, "layers") else net.h
for block in blocks:
    for sublayer in block.children():
        rename(sublayer, *list(sublayer._modules))
    rename(block, *list(block._modules))
rename(net, *list(net._modules))
"""


def summary(verdict):
    return [(finding.cause, finding.status, finding.sites) for finding in verdict.findings]


def matches(tmp_path):
    found = read_records(open_run(tmp_path / "out").entry("compare") / "matches.parquet", Match)
    return {match.reference: match for match in found}


def test_modules_are_found_by_their_weights(verdict_of, tmp_path):
    assert verdict_of(RENAME).verdict == "parity"
    found = matches(tmp_path)
    assert (found["layers.1.mlp"].candidate, found["layers.1.mlp"].how) == (
        "my_sreyal.1.my_plm",
        "weights",
    )
    assert found["layers.1"].how == "order"
    assert "my_sreyal.*.my_plm" in (tmp_path / "out/report.html").read_text()


@pytest.mark.slow
def test_a_wrong_weight_does_not_mislead_the_match(verdict_of):
    fault = "net.layers[2].mlp.up_proj.weight.copy_(net.layers[1].mlp.up_proj.weight)"
    expected = [("weight_from_other_layer", "confirmed", ["layers.2.mlp.up_proj"])]
    assert summary(verdict_of(fault + RENAME)) == expected


@pytest.mark.slow
def test_norms_exchanged_in_every_layer_are_matched_by_order(verdict_of, tmp_path):
    fault = """
for layer in net.layers:
    a, b = layer.input_layernorm.weight, layer.post_attention_layernorm.weight
    a.data, b.data = b.data, a.data"""
    verdict = verdict_of(fault + RENAME)
    assert matches(tmp_path)["layers.0.input_layernorm"].how == "order"
    assert {site.rpartition(".")[2] for f in verdict.findings for site in f.sites} == {
        "input_layernorm",
        "post_attention_layernorm",
    }


def test_a_module_that_is_never_called_is_not_matched_to_the_next(verdict_of, tmp_path):
    verdict = verdict_of("""
        for layer in net.layers:
            layer.other = torch.nn.PReLU()
            object.__setattr__(layer, "post_attention_layernorm", layer.other)
    """)
    assert verdict.verdict == "graph"
    assert "layers.0.post_attention_layernorm" not in matches(tmp_path)


def test_a_sublayer_that_is_no_module_is_found_by_its_projections(verdict_of, tmp_path):
    verdict = verdict_of("""
        for layer in net.layers:
            mlp = layer._modules.pop("mlp")
            layer.a, layer.b, layer.c = mlp.gate_proj, mlp.up_proj, mlp.down_proj
            object.__setattr__(layer, "mlp", mlp)
    """)
    assert verdict.verdict == "parity"
    assert matches(tmp_path)["layers.0.mlp"].candidate == "layers.0.a to layers.0.c"


def dissolve(sublayer, *kept):
    """The sublayer is no module of the candidate, and only the `kept` projections are."""
    return f"""
for layer in net.layers:
    real, shell = layer.{sublayer}, torch.nn.Module()
    for name in {kept}:
        shell.add_module(name, real.get_submodule(name))
    layer._modules["{sublayer}"] = shell
    object.__setattr__(layer, "{sublayer}", real)
"""


def test_projections_under_their_usual_names_stand_for_their_sublayer(verdict_of, tmp_path):
    fault = "net.layers[1].mlp.act_fn = torch.nn.ReLU()"
    verdict = verdict_of(fault + dissolve("mlp", "gate_proj", "up_proj", "down_proj"))
    assert summary(verdict) == [("activation", "confirmed", ["layers.1.mlp"])]
    span = "layers.0.mlp.gate_proj to layers.0.mlp.down_proj"
    assert matches(tmp_path)["layers.0.mlp"].candidate == span


@pytest.mark.slow
@pytest.mark.parametrize(("kept", "is_matched"), [("o_proj", True), ("q_proj", False)])
def test_one_projection_is_not_taken_for_both_ends(verdict_of, tmp_path, kept, is_matched):
    """Either is as wide as the attention at both of its ends."""
    assert verdict_of(dissolve("self_attn", kept)).findings == []
    assert ("layers.0.self_attn" in matches(tmp_path)) == is_matched


@pytest.mark.slow
def test_a_projection_is_matched_though_the_long_probe_is_all_nan(verdict_of):
    fault = """
def spoil(module, args, out):
    return out * float("nan") if out.shape[1] > 100 else out

net.layers[0].self_attn.v_proj.register_forward_hook(spoil)
"""
    verdict = verdict_of(fault + dissolve("self_attn", "o_proj"))
    assert [(f.cause, f.sites[-1]) for f in verdict.findings] == [
        ("non_finite", "layers.0.self_attn")
    ]


NO_HEAD = """
for parent, name in ((net, "norm"), (model, "lm_head")):
    object.__setattr__(parent, name, parent._modules.pop(name))
"""


def test_a_fault_between_distant_taps_names_every_module_there(verdict_of):
    verdict = verdict_of("net.norm.register_forward_hook(lambda m, a, out: out.tanh())" + NO_HEAD)
    assert summary(verdict) == [("unknown", "unexplained", ["norm", "lm_head"])]
    assert "tap()" in verdict.findings[0].fix


@pytest.mark.slow
def test_a_cause_is_not_confirmed_past_a_module_with_no_tap(verdict_of):
    verdict = verdict_of("net.norm.register_forward_hook(lambda m, a, out: 2 * out)" + NO_HEAD)
    assert summary(verdict) == [("logit_scale", "suspected", ["lm_head"])]
    assert "it may lie in norm" in verdict.findings[0].detail


PAD = """
head = torch.nn.Linear(64, 384, bias=True).requires_grad_(False)
head.weight.zero_()[:320] = model.lm_head.weight
head.bias.zero_()[320:] = {logit}
model.lm_head = head
net.embed_tokens.weight.data = torch.nn.functional.pad(net.embed_tokens.weight, (0, 0, 0, 64))
"""


@pytest.mark.slow
def test_a_padded_vocabulary(verdict_of, tmp_path):
    padded = PAD.format(logit="-torch.inf")
    assert verdict_of(padded).verdict == "parity"
    verdict = verdict_of(f"net.layers[1].mlp.act_fn = torch.nn.ReLU(){padded}")
    assert summary(verdict) == [("activation", "confirmed", ["layers.1.mlp"])]
    assert verdict_of(padded + RENAME).verdict == "parity"
    assert matches(tmp_path)["embed_tokens"].how == "weights"
    verdict = verdict_of(f"{padded}head.weight.copy_(net.embed_tokens.weight)")
    assert summary(verdict) == [("head_tied", "confirmed", ["lm_head"])]


def test_padding_that_wins_is_never_parity(verdict_of):
    verdict = verdict_of(PAD.format(logit=50))
    assert verdict.verdict == "inconclusive"
    assert "padding" in verdict.summary


@pytest.mark.slow
def test_the_checkpoints_own_padding_may_be_masked(verdict_of, tmp_path):
    def shrink(weights):
        weights["lm_head.weight"][320:] *= 0.1

    model = edit_weights(save_model(tmp_path / "m", vocab_size=340), tmp_path / "m", shrink)
    mask = """
def mask(module, args, out):
    out.logits[..., 320:] = -torch.inf
model.register_forward_hook(mask)
"""
    verdict = verdict_of(mask, model=model)
    assert verdict.verdict == "parity"
    assert "the last 20 logits" in [gap.check for gap in verdict.not_checked]
    verdict = verdict_of(f"{mask}model.lm_head.weight *= 1.1", model=model)
    assert summary(verdict) == [("weight_scaled", "confirmed", ["lm_head"])]
    trusted = shutil.copytree(open_run(tmp_path / "out").entry("dump_max"), tmp_path / "trusted")
    verdict = verdict_of(f"{mask}model.lm_head.weight *= 1.1", model=model, reference=trusted)
    assert verdict.notes[0].endswith("every value is identical.")


@pytest.mark.slow
def test_gpt2_under_other_names(verdict_of, tmp_path):
    model = save_model(tmp_path / "m", "gpt2")
    assert verdict_of(RENAME, model=model).verdict == "parity"


def test_the_map_overrides_and_is_checked(verdict_of, tmp_path):
    verdict_of(RENAME, alignment={"my_sreyal.*.my_plm": "layers.*.mlp"})
    assert matches(tmp_path)["layers.2.mlp"].how == "map"
    with pytest.raises(InputError, match=r"Did you mean 'my_sreyal\.\*\.my_plm'"):
        verdict_of(RENAME, alignment={"my_sreyal.*.my_pl": "layers.*.mlp"})


def test_shards_are_summed_joined_or_taken_once():
    x, y = np.ones((3, 4)), np.arange(18.0).reshape(3, 6)
    shards = {
        "mlp:in": (x, x),
        "mlp:out": (x, 2 * x),
        "mlp.up:in": (x, x),
        "mlp.up:out": (y[:, :3], y[:, 3:]),
        "norm:out": (x, x),
    }
    values = [(Tap.parse(t)._replace(shard=n), v[n]) for n in (0, 1) for t, v in shards.items()]
    found = {tap.name: value for tap, value in gather_shards(values)}
    for tap, wanted in {"mlp:in": x, "mlp:out": 3 * x, "mlp.up:out": y, "norm:out": x}.items():
        np.testing.assert_array_equal(found[tap], wanted)
