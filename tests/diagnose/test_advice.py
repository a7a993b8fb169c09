"""Advice says what was proved, in terms that this model has."""

import re

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from maxparity.diagnose.catalogue.attention_style import AttentionStyle
from maxparity.diagnose.catalogue.causes import catalogue
from maxparity.diagnose.catalogue.mistake import Guess, Suspect, Symptom
from maxparity.diagnose.skipping import Skipped
from maxparity.records.config_values import plain_settings
from maxparity.records.evidence.catalogue import ReferenceCode
from maxparity.records.evidence.hypothesis import Basis, Hypothesis, Line, Proof
from maxparity.records.evidence.operations import ChangeMends, Edit
from maxparity.records.verdict import Formula, Source
from maxparity.reference.load.routing import count_experts
from maxparity.report.words.findings import findings_of
from support.models import edit_weights, save_model
from support.ports import line_of, write_mlp_port

ERNIE = {"moe_num_experts": 8, "moe_k": 2, "moe_intermediate_size": 32, "num_hidden_layers": 2}
ROUTER = """
    def route(x, gate=net.layers[1].mlp.gate):
        logits, bias = x @ gate.weight.T, gate.moe_statics.e_score_correction_bias[0]
        {}
        return logits, ids, weights
    net.layers[1].mlp.gate.forward = route
"""
CHOSEN = "scores = logits.softmax(-1); ids = (scores + bias).topk(2).indices"
RENORMALISED = "weights = scores.gather(1, ids); weights = weights / weights.sum(-1, True)"


def every_mistake(model):
    style = AttentionStyle(scale=0.25, softcap=50, window=8, speeds=torch.ones(8), head_dim=16)
    block = model.base_model.layers[-1]
    for module in (*block.children(), model.get_output_embeddings()):
        for symptom in Symptom:
            suspect = Suspect(
                site="site",
                module=module,
                config=model.config,
                arithmetic="float32",
                symptom=symptom,
                is_head=module is model.get_output_embeddings(),
                attention=style if hasattr(module, "is_causal") else None,
                softcap=30,
                experts=count_experts(module, model.config),
                chosen=3,
            )
            yield from catalogue(suspect, skipped := Skipped())
            assert skipped.gaps() == []


@pytest.mark.parametrize(
    "kind",
    ["llama", "gemma2", "olmo", "gpt_oss", "mixtral", "ernie4_5_moe", "glm4_moe", "qwen2_moe"],
)
def test_no_advice_names_a_key_or_a_part_that_the_model_lacks(kind):
    config = AutoConfig.for_model(kind, num_hidden_layers=2)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    names = [*dict(model.named_modules()), *model.state_dict()]
    known = {part for name in names for part in name.split(".")}
    known |= {setting.name for setting in plain_settings(config.to_dict())}
    advice = " ".join(Guess(mistake, 2.0).fix for mistake in every_mistake(model))
    assert "in the config" in advice
    assert set(re.findall(r"\b\w+_\w+\b", advice)) <= known
    assert "None" not in advice


@pytest.fixture(scope="module")
def ernie(tmp_path_factory):
    def seed_router(weights):  # it is made of zeros
        for name in (name for name in weights if ".gate." in name or "correction_bias" in name):
            weights[name] = 0.1 * torch.randn_like(weights[name])

    folder = save_model(tmp_path_factory.mktemp("ernie"), "ernie4_5_moe", **ERNIE)
    return edit_weights(folder, folder, seed_router)


@pytest.mark.slow
def test_a_renormalisation_that_has_no_key_is_told_by_its_formula(verdict_of, ernie):
    fault = ROUTER.format(f"{CHOSEN}; weights = scores.gather(1, ids)")
    (finding,) = verdict_of(fault, model=ernie).findings
    assert (finding.cause, finding.status) == ("router_renormalisation", "confirmed")
    assert "norm_topk_prob" not in finding.fix
    assert "routing_weights.sum(dim=-1" in finding.formulas[0].code


@pytest.mark.slow
@pytest.mark.parametrize("is_bound", [True, False])
def test_a_bias_that_only_selects_is_not_taken_for_a_layers(verdict_of, ernie, is_bound):
    fault = "net.layers[1].mlp.gate.moe_statics.e_score_correction_bias.zero_()"
    if is_bound:
        fault = ROUTER.format(f"{CHOSEN.replace(' + bias', '')}; {RENORMALISED}")
    (finding,) = verdict_of(fault, model=ernie).findings
    assert finding.status == "confirmed"
    assert "only to choose the top k" in finding.fix
    assert "torch.topk(self.moe_statics(" in finding.formulas[0].code


@pytest.mark.slow
def test_a_side_is_not_said_to_lack_a_step_that_it_takes_elsewhere(verdict_of, ernie):
    fault = f"scores = (logits + bias).softmax(-1); ids = scores.topk(2).indices; {RENORMALISED}"
    findings = verdict_of(ROUTER.format(fault), model=ernie).findings
    assert findings
    assert not any("does not." in finding.detail for finding in findings)


def test_a_factor_on_ropes_tables_is_told_as_a_ratio_of_the_scores(verdict_of):
    (finding,) = verdict_of("net.rotary_emb.attention_scaling = 1.1").findings
    assert finding.cause == "attention_scale"
    assert finding.fix.startswith("The scores are 1.21 times the reference's.")
    assert "a factor of 1.1 on both" in finding.fix
    assert finding.formulas[0].values["scaling"] == "0.25"


def test_wrong_frequencies_come_with_the_function_that_makes_them(verdict_of):
    (finding,) = verdict_of("net.rotary_emb.inv_freq **= 1.25").findings
    assert "theta 10000 (rope_theta in the config)" in finding.fix
    assert "torch.arange(0, dim, 2" in finding.formulas[0].code


@pytest.mark.slow
def test_a_stale_residual_is_told_the_term_that_it_lacks(verdict_of, tmp_path):
    fault = """
        def forward(x, layer=net.layers[1], **options):
            h = x + layer.post_attention_layernorm(layer.self_attn(x, **options)[0])
            return x + layer.post_feedforward_layernorm(layer.mlp(h))
        net.layers[1].forward = forward
    """
    (finding,) = verdict_of(fault, model=save_model(tmp_path / "model", "olmo2")).findings
    assert finding.cause == "residual_wiring"
    assert finding.fix.startswith("For the block's output, add post_attention_layernorm.")
    assert "residual = hidden_states" in finding.formulas[0].code


@pytest.mark.slow
def test_a_stray_limit_is_removed_and_not_raised(verdict_of_port, tmp_path):
    body = "up = ops.min(up, 2.0)\nreturn self.down_proj(ops.silu(gate) * up)"
    port = write_mlp_port(tmp_path / "my_port", body)
    model = save_model(tmp_path / "model", hidden_size=128, head_dim=32)
    (finding,) = verdict_of_port(model=model, port=port, devices="cpu", compile="never").findings
    assert (finding.status, finding.source.line) == ("confirmed", line_of(port, "ops.min"))
    assert finding.patch or finding.fix.startswith("Remove the step that clamps to 2.0")
    assert not any("the constant" in text for text in (finding.fix, *finding.evidence))


@pytest.mark.slow
def test_a_part_of_an_mlp_is_not_said_to_multiply_no_matrices(verdict_of):
    fault = """
        def forward(x, mlp=net.layers[1].mlp):
            gate, up = (x @ part.weight[:48].T for part in (mlp.gate_proj, mlp.up_proj))
            return (mlp.act_fn(gate) * up) @ mlp.down_proj.weight[:, :48].T
        net.layers[1].mlp.forward = forward
    """
    (finding,) = verdict_of(fault).findings
    assert "multiplies matrices" in finding.detail
    assert "does not." not in finding.detail


def mended_by(edit, *numbers):
    sources = (Source(file="port.py", line=number) for number in numbers)
    lines = [Line(source=source, basis=Basis.MENDS, observations=[edit]) for source in sources]
    return Hypothesis(tap="a", sites=["a"], claim=ChangeMends(), proof=Proof(), lines=lines)


def test_a_number_that_only_fits_the_probes_is_no_advice():
    (finding,) = findings_of([mended_by(Edit(kind="value", old=2.0, new=28.0, is_fitted=True), 3)])
    assert ("28" in finding.detail, "28" in finding.fix) == (True, False)


def test_one_of_several_changes_that_mend_is_no_advice():
    (finding,) = findings_of([mended_by(Edit(kind="kind", of="add", new="sub"), 3, 4)])
    assert (finding.status, "sub" in finding.detail) == ("suspected", True)
    assert "sub" not in finding.fix


def test_a_change_that_mends_gets_the_code_of_the_search_that_looked_closest():
    def quoting(function):
        formula = Formula(file="model.py", line=1, function=function, code="...")
        return Hypothesis(tap="a", observations=[ReferenceCode(site="a", formulas=[formula])])

    found = [quoting("forward"), mended_by(Edit(kind="drop", of="min"), 3), quoting("rotate")]
    assert [formula.function for formula in findings_of(found)[0].formulas] == ["rotate"]
