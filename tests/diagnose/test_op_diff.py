"""Faults that no cause describes are followed to the operation at which the sides part."""

import json

import pytest

from benchmarks import real_faults
from benchmarks.reported.cases import REPORTED
from support.models import save_mixture, save_model
from support.ports import line_of, write_mlp_port, write_port

pytestmark = pytest.mark.slow
MLP = """
    def forward(x, mlp=net.layers[1].mlp):
        gate, up = mlp.gate_proj(x), mlp.up_proj(x)
        {}
    net.layers[1].mlp.forward = forward
"""
OWN_MODEL = """
from transformers import LlamaForCausalLM

class Limited(LlamaForCausalLM):
    def __init__(self, config):
        super().__init__(config)
        limit = config.mlp_limit
        self.model.layers[1].mlp.up_proj.register_forward_hook(lambda *x: x[2].clamp(max=limit))
"""
SILU = "torch.nn.functional.silu"


def told(verdict):
    assert [gap for gap in verdict.not_checked if "raised" in gap.reason] == []
    return [
        (f.cause, f.status, f.detail.partition(" The sides agree")[0]) for f in verdict.findings
    ]


@pytest.mark.parametrize("encoding", ["float32", "bfloat16"])
def test_an_added_operation_is_found_among_equal_rewrites(verdict_of, encoding):
    body = [
        "order = torch.arange(96).roll(7)",
        "gate, up = gate[..., order], up[..., order]",
        "up = up.clamp(max=0.75)",
        "hidden = gate * (up * gate.sigmoid())",
        "return hidden @ mlp.down_proj.weight[:, order].T",
    ]
    verdict = verdict_of(MLP.format("\n        ".join(body)), encoding=encoding)
    sentence = "The candidate clamps to 0.75; the reference does not."
    assert told(verdict) == [("operation", "confirmed", sentence)]
    (finding,) = verdict.findings
    assert (finding.sites, finding.source.file) == (["layers.1.mlp"], "fault.py")
    assert "clamp" in finding.source.text
    assert finding.reference_source.file == "transformers/models/llama/modeling_llama.py"
    assert "self.up_proj(x)" in finding.reference_source.text


def test_a_sum_that_changes_no_value_is_no_part_of_a_finding(verdict_of):
    body = f"return mlp.down_proj({SILU}(gate) * (up.clamp(max=0.75) + 1e-20).clamp(min=-0.5))"
    found = told(verdict_of(MLP.format(body)))
    assert found
    assert not [sentence for *_, sentence in found if "adds" in sentence]


def test_two_faults_in_a_row_are_two_findings(verdict_of):
    body = f"return mlp.down_proj(({SILU}(gate + 0.25) * up).clamp(min=-0.5))"
    assert sorted(told(verdict_of(MLP.format(body)))) == [
        ("operation", "confirmed", "The candidate adds 0.25; the reference does not."),
        ("operation", "confirmed", "The candidate clamps to -0.5; the reference does not."),
    ]


def test_a_missing_operation_in_experts_names_its_config_key(verdict_of, tmp_path):
    sizes = {"num_local_experts": 4, "num_experts_per_tok": 2, "num_hidden_layers": 2}
    model = save_model(tmp_path / "model", "gpt_oss", **sizes, swiglu_limit=7.0, hidden_size=256)
    verdict = verdict_of(
        "for layer in net.layers: layer.mlp.experts.limit = 1e9",
        model=model,
    )
    (finding,) = verdict.findings
    assert (finding.cause, finding.status) == ("operation", "confirmed")
    assert finding.detail.startswith("The reference clamps to ")
    assert "7 is the value of swiglu_limit in the config." in finding.detail
    assert "clamp" in finding.reference_source.text


def test_experts_that_take_only_their_tokens_make_no_cause_raise(verdict_of, tmp_path):
    model = save_model(tmp_path / "m", "llama4_text", intermediate_size_mlp=96, num_local_experts=4)
    experts = "net.model.layers[1].feed_forward.experts"
    fault = f"{experts}.register_forward_hook(lambda _, __, out: out.clamp(max=0.25))"
    sentence = "The candidate clamps to 0.25; the reference does not."
    assert told(verdict_of(fault, model=model)) == [("operation", "confirmed", sentence)]


def test_another_choice_of_experts_is_followed_into_the_router(verdict_of, tmp_path):
    verdict = verdict_of(
        """
        def route(logits, moe=net.layers[1].mlp, own=net.layers[1].mlp.route_tokens_to_experts):
            scores = logits.sigmoid()
            biased = (scores + moe.gate.e_score_correction_bias).view(len(scores), 4, 2)
            kept = biased.amin(-1).topk(2).indices
            mask = torch.zeros(len(scores), 4).scatter(1, kept, 1)[..., None]
            ids = (biased * mask).flatten(1).topk(2).indices
            weights = scores.gather(1, ids)
            return ids, weights / weights.sum(-1, keepdim=True) * 2.5
        net.layers[1].mlp.route_tokens_to_experts = route
        """,
        model=save_mixture(tmp_path / "model", "glm4_moe"),
    )
    (finding,) = verdict.findings
    assert (finding.cause, finding.status) == ("operation", "confirmed")
    assert "amin" in finding.source.text


def test_a_fault_in_the_glue_is_followed_through_its_block(verdict_of):
    verdict = verdict_of("net.layers[1].register_forward_hook(lambda _, __, out: out.clamp(max=2))")
    sentence = "The candidate clamps to 2.0; the reference does not."
    assert told(verdict) == [("operation", "confirmed", sentence)]
    assert verdict.findings[0].sites == ["layers.1"]


@pytest.mark.parametrize(
    ("name", "cause", "words"),
    [
        ("mamba_bias_twice", "operation", "The candidate adds a weight or a table; the"),
        ("qwen3_5_query_unscaled", "operation", "The reference multiplies by 0.25; the"),
        ("llama4_norm_across_heads", "operation", "takes the mean"),
        ("lfm2_softmax_router", "operation", "takes a softmax; the reference applies sigmoid"),
        ("deepseek_no_mscale", "attention_scale", "scales the attention scores"),
        ("gemma4_router_normalised_twice", "norm_position", "the input of router"),
    ],
)
def test_a_reported_fault_is_explained_to_the_line(tmp_path_factory, name, cause, words):
    verdict = real_faults.judge(name, REPORTED[name], tmp_path_factory.getbasetemp() / "reported")
    (finding,) = verdict.findings
    assert (finding.cause, words in finding.detail) == (cause, True)
    assert real_faults.score(REPORTED[name], verdict)["explained"]


def test_a_key_that_a_max_port_does_not_read_is_named(verdict_of, tmp_path):
    model = save_model(tmp_path / "model", hidden_size=128, head_dim=32)
    config = json.loads((model / "config.json").read_text())
    (model / "own.py").write_text(OWN_MODEL)
    config |= {"mlp_limit": 0.75, "auto_map": {"AutoModelForCausalLM": "own.Limited"}}
    (model / "config.json").write_text(json.dumps(config))
    port = write_mlp_port(tmp_path / "my_port", "return self.down_proj(ops.silu(gate) * up)")
    settings = {"candidate_backend": "max", "control_model": "", "trust_remote_code": True}
    verdict = verdict_of(model=model, custom_architectures=port, compile="never", **settings)
    (finding,) = verdict.findings
    assert finding.detail.startswith(
        "The reference clamps to 0.75; MAX does not. 0.75 is the value of mlp_limit in the config. "
        "The port does not read it"
    )


def test_a_named_cause_has_the_references_line_too(verdict_of):
    (finding,) = verdict_of("net.layers[0].self_attn.scaling *= 2").findings
    assert (finding.cause, finding.status) == ("attention_scale", "confirmed")
    assert "* scaling" in finding.reference_source.text


@pytest.mark.parametrize("devices", ["gpu", "gpu:0,1"])
def test_a_max_port_in_bfloat16(verdict_of, tmp_path, tmp_path_factory, devices):
    model = save_model(tmp_path_factory.getbasetemp() / "wide", hidden_size=128, head_dim=32)
    if devices == "gpu":
        line = "up = ops.max(up, -0.5)"
        port = write_mlp_port(
            tmp_path / "my_port", f"{line}\nreturn self.down_proj(gate * ops.sigmoid(gate) * up)"
        )
        sentence = "MAX clamps to -0.5; the reference does not."
    else:
        line, sentence = "return attend(", "MAX applies tanh; the reference does not."
        port = write_mlp_port(
            tmp_path / "my_port",
            "pass",
            """
            from max.nn.attention import attention_with_rope as layer
            attend = layer.flash_attention_ragged
            def squashed(*arguments, input, **options):
                return attend(*arguments, input=ops.tanh(input), **options)
            layer.flash_attention_ragged = squashed
            ARCHITECTURES = [replace(llama_arch)]
            """,
        )
    settings = {"candidate_backend": "max", "control_model": "", "encoding": "bfloat16"}
    verdict = verdict_of(model=model, custom_architectures=port, devices=devices, **settings)
    assert told(verdict) == [("operation", "confirmed", sentence)]
    assert verdict.findings[0].source.line == line_of(port, line)


def test_one_computation_is_not_listed_as_its_own_rivals(verdict_of, tmp_path):
    verdict = verdict_of(
        """
        own = dict(model.config.rope_parameters, partial_rotary_factor=1.0)
        config = type(model.config)(**model.config.to_dict() | {"rope_parameters": own})
        net.rotary_emb = type(net.rotary_emb)(config)
        """,
        model=save_model(tmp_path / "model", "glm", num_hidden_layers=2),
    )
    (finding,) = verdict.findings
    assert (finding.cause, finding.status, finding.rivals) == ("rope_partial", "confirmed", [])


@pytest.mark.parametrize("given", ["layer.input_layernorm(x)", "x"])
def test_a_sequential_block_where_one_norm_feeds_both_sublayers(verdict_of, tmp_path, given):
    verdict = verdict_of(
        f"""
        def forward(x, layer=net.layers[1], **options):
            x = x + layer.self_attn(layer.input_layernorm(x), **options)[0]
            return x + layer.mlp({given})
        net.layers[1].forward = forward
        """,
        model=save_model(tmp_path / "model", "cohere"),
    )
    (finding,) = verdict.findings
    assert (finding.cause, finding.status) == ("parallel_residual", "confirmed")
    assert finding.sites == ["layers.1"]


def test_a_norm_that_is_never_called_is_found_in_its_block(verdict_of):
    verdict = verdict_of(
        """
        def forward(x, layer=net.layers[1], **options):
            x = x + layer.self_attn(layer.input_layernorm(x), **options)[0]
            return x + layer.mlp(x)
        net.layers[1].forward = forward
        """
    )
    (finding,) = verdict.findings
    assert finding.status == "confirmed"
    assert finding.sites[0].startswith("layers.1")


def test_a_bfloat16_candidate_is_judged_exactly_too(verdict_of):
    body = f"return mlp.down_proj(({SILU}(gate) * up).bfloat16()) * {{}}"
    assert verdict_of(MLP.format(body.format(1)), encoding="bfloat16").verdict == "parity"
    (finding,) = verdict_of(MLP.format(body.format(1.0002)), encoding="bfloat16").findings
    assert (finding.sites, finding.status) == (["layers.1.mlp"], "confirmed")
    assert finding.fitted[0].candidate == pytest.approx(1.0002, rel=1e-5)


@pytest.mark.parametrize(
    "statement",
    ["assert x.itemsize == 2", "up = (up.double() * 4096).round().to(up.dtype) / 4096"],
)
def test_a_candidate_that_cannot_run_exactly_is_judged_as_declared(verdict_of, statement):
    body = f"{statement}\n        return mlp.down_proj({SILU}(gate) * up)"
    assert verdict_of(MLP.format(body), encoding="bfloat16").verdict == "parity"


def test_a_fault_that_only_the_last_token_passes_through_is_followed(verdict_of, tmp_path):
    source = """
        from max.graph import ops
        from max.nn.norm import RMSNorm

        class Squashing(RMSNorm):
            def __call__(self, x):
                return ops.tanh(ops.tanh(super().__call__(x)))

        class Model(llama_arch.pipeline_model):
            def _single_device_spec(self, config):
                spec = super()._single_device_spec(config)
                spec.module.norm.__class__ = Squashing
                return spec

        ARCHITECTURES = [replace(llama_arch, pipeline_model=Model)]
    """
    port = write_port(tmp_path / "my_port", source)
    model = save_model(tmp_path / "wide", hidden_size=128, head_dim=32)
    settings = {"candidate_backend": "max", "control_model": "", "compile": "never"}
    verdict = verdict_of(model=model, custom_architectures=port, **settings)
    assert {found[:2] for found in told(verdict)} == {("operation", "confirmed")}
    assert "tanh" in verdict.findings[0].detail
    assert verdict.findings[0].source.line == line_of(port, "ops.tanh")


def test_a_fault_in_a_head_that_is_no_module_costs_no_other_its_operation(verdict_of, tmp_path):
    bare_head = """
        class WithBareHead(Model):
            def _single_device_spec(self, config):
                spec = super()._single_device_spec(config)
                head, finish = spec.module.lm_head, spec.module._postprocess_logits

                def postprocess(*args, **kwargs):
                    spec.module.lm_head = lambda h: ops.sin(h @ head.weight.T)
                    return finish(*args, **kwargs)

                spec.module._postprocess_logits = postprocess
                return spec

        ARCHITECTURES = [replace(llama_arch, pipeline_model=WithBareHead)]
    """
    body = "return self.down_proj(ops.silu(gate) * ops.tanh(up))"
    port = write_mlp_port(tmp_path / "my_port", body, bare_head)
    model = save_model(tmp_path / "wide", hidden_size=128, head_dim=32)
    settings = {"candidate_backend": "max", "control_model": "", "compile": "never"}
    verdict = verdict_of(model=model, custom_architectures=port, **settings)
    assert [finding.sites for finding in verdict.findings] == [["layers.1.mlp"], ["lm_head"]]
    assert told(verdict)[0] == (
        "operation",
        "confirmed",
        "MAX applies tanh; the reference does not.",
    )
