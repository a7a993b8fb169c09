"""A stored dump, a bundle or a folder of .npy files as the reference."""

import json
import shutil

import numpy as np
import pytest

from maxparity.api import open_run
from maxparity.reference.load.model import UnloadableError
from maxparity.reference.probe import health

pytestmark = pytest.mark.slow
RELU = "net.layers[1].mlp.act_fn = torch.nn.ReLU()"


@pytest.fixture
def trusted(verdict_of, tmp_path):
    assert verdict_of(out=tmp_path / "trusted").verdict == "parity"
    run, manual = open_run(tmp_path / "trusted"), tmp_path / "manual"
    manual.mkdir()
    arrays = {f"layer_{n:02}": run.tensor("candidate", f"layers.{n}:out")[None] for n in range(3)}
    arrays |= {
        "prompt_tokens": run.probes[0].ids,
        "post_embed": run.tensor("candidate", "layers.0:in"),
    }
    arrays |= {"post_final_norm": run.tensor("candidate", "norm:out").astype(np.float64)}
    arrays |= {"last_logits": run.tensor("candidate", "logits")[-1]}
    for name, array in arrays.items():
        np.save(manual / name, array)
    bundle = shutil.copy(tmp_path / "trusted/audit.zip", tmp_path / "audit.zip")
    return {
        "entry": run.entry("dump_max"),
        "run": tmp_path / "trusted",
        "bundle": bundle,
        "npy": manual,
    }


@pytest.mark.parametrize("form", ["entry", "bundle", "npy"])
def test_replay_uses_the_hugging_face_model(verdict_of, trusted, form):
    same = verdict_of(reference=trusted[form])
    assert same.verdict == "parity"
    assert "agrees with the reference" in same.notes[0]
    # A bundle holds its run's reference, and the others hold the candidate.
    assert same.notes[0].endswith("every value is identical.") == (form != "bundle")
    verdict = verdict_of(RELU, reference=trusted[form])
    assert [(f.cause, f.status) for f in verdict.findings] == [("activation", "confirmed")]
    assert "first differs" in verdict.notes[0]
    assert "at layers.1" in verdict.notes[0]


def test_the_size_of_a_harmless_difference_is_given(verdict_of, trusted):
    verdict = verdict_of(reference=trusted["run"], candidate_attention="eager")
    assert verdict.verdict == "parity"
    assert 0 < float(verdict.notes[0].rpartition("more than ")[2].rstrip(".")) < 1e-3


def test_without_one_the_first_difference_is_suspected(verdict_of, trusted, monkeypatch, tmp_path):
    def absent(*_):
        raise UnloadableError("No such model type.")

    store = shutil.copytree(
        open_run(trusted["run"]).plan.store / "validate_comparator",
        tmp_path / "s/validate_comparator",
    ).parent
    monkeypatch.setattr(health, "load_with_info", absent)
    verdict = verdict_of(RELU, reference=trusted["run"], store=store)
    assert [(f.sites, f.status) for f in verdict.findings] == [(["layers.1.mlp"], "suspected")]
    assert verdict_of(reference=trusted["run"], store=store).verdict == "inconclusive"


def test_a_fault_that_the_reference_shares_is_not_blamed_on_the_candidate(verdict_of, tmp_path):
    verdict_of(RELU, out=tmp_path / "old")
    verdict = verdict_of(RELU, reference=tmp_path / "old")
    assert verdict.verdict == "inconclusive"
    assert "both differ" in json.loads((tmp_path / "out/verdict.json").read_text())["summary"]
