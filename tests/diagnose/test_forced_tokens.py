"""Traced MAX ports that are wrong only in rows that are not kept, or in unused weights."""

import pytest

from support.checkout import ROOT
from support.models import MIXTURES, edit_weights, save_model
from support.pipeline import run_stages, write_reports
from support.ports import write_port

pytestmark = pytest.mark.slow

BY_ROW = """
from max.dtype import DType
from max.graph import ops

def scaled(module, first, end):
    class Changed(type(module)):
        def __call__(self, x):
            count = x.shape[0]
            row = ops.range(0, count, 1, out_dim=count, dtype=DType.int64, device=x.device)
            is_hit = ops.unsqueeze((row >= first) & (row < end), 1)
            return super().__call__(x) * (1 + 0.01 * is_hit.cast(x.dtype))

    module.__class__ = Changed

def exchanged(module):
    class Changed(type(module)):
        def __call__(self, ids):
            return super().__call__(ids + ops.equal(ids, 210).cast(ids.dtype))

    module.__class__ = Changed

class Model(llama_arch.pipeline_model):
    def _single_device_spec(self, config):
        spec = super()._single_device_spec(config)
        net = spec.module
        {}
        return spec

ARCHITECTURES = [replace(llama_arch, pipeline_model=Model)]
"""


@pytest.fixture
def judge(tmp_path, monkeypatch):
    monkeypatch.setattr("maxparity.pipeline.stages.check_reference.DUMP_BYTES", 0)

    def run(model, port):
        settings = {"model": model, "custom_architectures": port, "compile": "never"}
        settings |= {"out": tmp_path / "out", "store": tmp_path.parent / "forced-store"}
        verdict = write_reports(run_stages({k: str(v) for k, v in settings.items()}))[0]
        assert verdict.verdict == "graph"
        return verdict.findings

    return run


def test_early_rows_and_unused_ids_are_judged_in_a_graph(judge, tiny, tmp_path):
    faults = [
        "exchanged(net.embed_tokens)",
        "scaled(net.layers[0].mlp, 100, 110)",
        "scaled(net.layers[1].post_attention_layernorm, 100, 110)",
        "scaled(net.lm_head, 128, 224)",
    ]
    findings = judge(tiny, write_port(tmp_path / "my_port", BY_ROW.format("; ".join(faults))))
    assert [finding.sites for finding in findings] == [
        ["layers.0.mlp", "layers.1.post_attention_layernorm"],  # one edit of `scaled` mends both
        ["lm_head"],
        ["embed_tokens"],
    ]
    assert all(finding.source for finding in findings)
    assert "Nothing fails before position 128." in findings[1].evidence
    assert "1 token ids (210)" in findings[2].detail


def test_a_head_that_is_wrong_in_its_last_row_too_is_still_judged(judge, tiny, tmp_path):
    port = write_port(tmp_path / "my_port", BY_ROW.format("scaled(net.lm_head, 128, 10_000)"))
    assert [finding.sites for finding in judge(tiny, port)] == [["lm_head"]]


def test_an_expert_that_an_adapter_turns_round_is_found(judge, tmp_path, monkeypatch):
    def shun(weights):
        """Every token's state gets a constant part, which the router's row 3 opposes."""
        weights["model.embed_tokens.weight"][:, 0] = 20
        weights["model.layers.0.mlp.gate.weight"][3, 0] = -1

    sizes = MIXTURES["qwen2_moe"] | {"moe_intermediate_size": 64, "num_hidden_layers": 1}
    model = save_model(tmp_path / "model", "qwen2_moe", **sizes)
    monkeypatch.setenv("MOE_FAULTS", "turned0")
    (finding,) = judge(edit_weights(model, model, shun), ROOT / "tests/support/moe_port")
    assert finding.sites == ["layers.0.mlp"]
    assert "experts.down_proj (3)" in finding.detail
    assert finding.evidence[0].endswith("They fail most often in the experts 3.")
