"""After an edit, the replay and the diagnosis start from what the last run worked out."""

import json
import shutil
from collections import Counter

import pytest
from transformers.models.llama import modeling_llama

from maxparity.api import open_run
from maxparity.store.entries import LOG, MANIFEST
from maxparity.store.layout import MEMOS, WORK
from support.models import save_mixture, save_model

EARLY = "net.layers[0].self_attn.scaling *= 2\n"
LATE = "net.layers[4].mlp.register_forward_hook(lambda module, args, out: out * {})"


def stored(out):
    manifests = (open_run(out).entry(stage) / MANIFEST for stage in ("compare", "bisect"))
    return [json.loads(path.read_text())["files"] | {LOG: ""} for path in manifests]


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("deep"), num_hidden_layers=5)


@pytest.fixture
def replayed(monkeypatch):
    """The layer of each attention that the reference computes in float64."""
    layers, attend = [], modeling_llama.eager_attention_forward

    def noting(module, query, *args, **kwargs):
        layers.extend([module.layer_idx] * (query.dtype.itemsize == 8))
        return attend(module, query, *args, **kwargs)

    monkeypatch.setattr(modeling_llama, "eager_attention_forward", noting)
    return layers


def test_unchanged_sublayers_are_not_replayed_or_judged_again(verdict_of, deep, replayed, tmp_path):
    def run(scale):
        replayed.clear()
        verdict = verdict_of(EARLY + LATE.format(scale), model=deep)
        return verdict.findings, stored(tmp_path / "out"), Counter(replayed)

    run(1.25)
    *warm, after_an_edit = run(1.5)
    shutil.rmtree(tmp_path / "out" / WORK / MEMOS)
    for stage in ("compare", "bisect"):
        shutil.rmtree(open_run(tmp_path / "out").entry(stage))
    *cold, from_nothing = run(1.5)
    assert warm == cold
    assert [finding.sites for finding in warm[0]] == [["layers.0.self_attn"], ["layers.4.mlp"]]
    saved, probes = from_nothing - after_an_edit, len(open_run(tmp_path / "out").probes)
    assert (saved[2], saved[4]) == (probes, 0)
    assert saved[0] >= 2 * probes  # by the diagnosis too


def test_a_change_before_a_sublayer_is_never_hidden(verdict_of, deep):
    assert verdict_of(model=deep).verdict == "parity"
    assert [f.sites for f in verdict_of(EARLY, model=deep).findings] == [["layers.0.self_attn"]]
    assert verdict_of("net.norm.variance_epsilon *= 1", model=deep).verdict == "parity"


def test_a_mixture_resumes_to_the_same_entries(verdict_of, tmp_path):
    model, late = save_mixture(tmp_path / "model", "qwen2_moe"), "net.norm.weight *= {}"
    verdict_of(late.format(1.25), model=model)
    verdict_of(late.format(1.5), model=model)
    warm = stored(tmp_path / "out")
    verdict_of(late.format(1.5), model=model, fresh=True)
    assert warm == stored(tmp_path / "out")


def overwritten_values(data):
    start = 8 + int.from_bytes(data[:8], "little")
    return data[:start] + b"\x7e" * (len(data) - start)


@pytest.mark.parametrize("damage", [lambda _: b"cut short", overwritten_values])
def test_a_damaged_memo_is_only_a_slower_run(verdict_of, tmp_path, damage):
    verdict_of("net.norm.weight *= 1.75", store=tmp_path / "store")
    memo = tmp_path / "out" / WORK / MEMOS / "compare"
    memo.write_bytes(damage(memo.read_bytes()))
    verdict = verdict_of("net.norm.weight *= 1.125", store=tmp_path / "store")
    assert [f.sites for f in verdict.findings] == [["norm"]]
