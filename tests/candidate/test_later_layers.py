"""A weight adapter on the names of twelve layers, of which the model at hand has three."""

import re
from dataclasses import replace

import numpy as np
import pytest
from transformers import AutoConfig

from maxparity.candidate.traced.later_layers import LaterLayers
from maxparity.candidate.traced.tracing.adapter_lines import AdapterCall
from maxparity.diagnose.weights.later_layers import judge_adapter
from maxparity.records.miniature import WholeModel
from maxparity.report.words.findings import findings_of
from support.models import save_model

WHOLE = WholeModel(
    tensors="model.safetensors",
    stack="layers",
    small={"num_hidden_layers": 3},
    deep={"num_hidden_layers": 12},
    stand_ins=[0, 1, *[2] * 10],
)
ONE_DIGIT = """
import re
from dataclasses import replace
from max.graph.weights import WeightsFormat
from max.pipelines.architectures.llama3.arch import llama_arch

def adapt(weights, **given):
    weights = llama_arch.weight_adapters[WeightsFormat.safetensors](weights, **given)
    return {re.sub(r"layers\\.\\d*(\\d)", r"layers.\\1", name): w for name, w in weights.items()}

ARCHITECTURES = [replace(llama_arch, weight_adapters={WeightsFormat.safetensors: adapt})]
"""


def renaming(pattern, new):
    return lambda weights, _: {re.sub(pattern, new, name): own for name, own in weights.items()}


def fused(weights, config):
    for at in range(config.num_hidden_layers):
        parts = [weights.pop(f"model.layers.{at}.self_attn.{n}_proj.weight") for n in "qkv"]
        weights[f"h.{at}.qkv"] = np.concatenate([np.from_dlpack(part) for part in parts])
    return weights


def read_only(weights, _):
    return {name: replace(own, data=np.from_dlpack(own)) for name, own in weights.items()}


def as_text(weights, config):
    order = sorted(map(str, range(config.num_hidden_layers)))
    return renaming(r"\d+", lambda found: str(order.index(found[0])))(weights, config)


def scaling_by_prefix(weights, _):
    return {
        name: replace(own, data=np.from_dlpack(own) * 2) if "layers.1" in name else own
        for name, own in weights.items()
    }


@pytest.mark.parametrize(
    ("adapt", "state", "found"),
    [
        (renaming("model.", ""), "passed", []),
        (fused, "passed", []),
        (read_only, "passed", []),
        (renaming(r"layers\.(\d+)", lambda found: f"block{int(found[1]) + 1}"), "passed", []),
        (as_text, "failed", [("weight_from_other_layer", "layers.2")]),
        (renaming(r"layers\.(\d)\.", r"h.\1."), "failed", [("weight_misplaced", "layers.10")]),
        (
            lambda weights, _: {name: own for name, own in weights.items() if ".11." not in name},
            "failed",
            [("weight_missing", "layers.11")],
        ),
        (scaling_by_prefix, "unreached", []),
    ],
)
def test_each_layer_must_get_its_own_tensors(tiny, adapt, state, found):
    def adapter(weights, config):
        return adapt({name: own.data() for name, own in weights.items()}, config)

    call = AdapterCall(adapter, (), {"config": AutoConfig.from_pretrained(tiny)})
    adapted = judge_adapter(WHOLE, LaterLayers(call, tiny, WHOLE).misplaced(), {})
    assert [row.state for row in adapted.reached] == [state]
    assert [
        (finding.cause, finding.sites[0]) for finding in findings_of(adapted.hypotheses)
    ] == found


@pytest.mark.slow
def test_the_first_layers_show_an_adapter_that_spoils_later_ones(verdict_of, tmp_path):
    (tmp_path / "one_digit.py").write_text(ONE_DIGIT)
    verdict = verdict_of(
        model=save_model(tmp_path / "deep", num_hidden_layers=12),
        layers=2,
        candidate_backend="max",
        custom_architectures=tmp_path / "one_digit.py",
    )
    (finding,) = verdict.findings
    assert (verdict.verdict, finding.sites[-2:]) == ("graph", ["layers.10", "layers.11"])
    assert finding.source.file == "one_digit.py"
