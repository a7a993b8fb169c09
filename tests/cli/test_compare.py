"""`maxparity compare`."""

import json
import sys

import numpy as np
import pytest
import torch

from maxparity.cli import main
from support.pipeline import run_stages

LAYER = np.random.default_rng(0).normal(size=(12, 64)).astype(np.float32)


@pytest.fixture
def compare(monkeypatch, capsys):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["maxparity", "compare", *map(str, words), "--json"])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def folder(tmp_path):
    def make(name, **arrays):
        (tmp_path / name).mkdir()
        for stem, array in arrays.items():
            np.save(tmp_path / name / f"{stem}.npy", array)
        return tmp_path / name

    return make


def test_other_spellings_and_layouts_agree(compare, folder):
    status, result = compare(folder("a", layer_00=LAYER), folder("b", layer_0=LAYER[None] * 1.0))
    assert (status, result["agree"], result["precision"]) == (0, True, "float32")


def test_the_tolerance_follows_the_precision_shown_or_named(compare, folder):
    a = folder("a", layer_0=LAYER)
    b = folder("b", layer_0=torch.tensor(LAYER).bfloat16().float().numpy())
    status, result = compare(a, b)
    assert (status, result["precision"]) == (0, "bfloat16")
    assert compare(a, b, "--precision", "float32")[0] == 1


@pytest.mark.parametrize("factor", [1.01, 0, np.nan])
def test_one_bad_token_is_found_in_the_first_layer_that_has_it(compare, folder, factor):
    bad = LAYER.copy()
    bad[5] *= factor
    status, result = compare(
        folder("a", layer_1=LAYER, layer_2=LAYER, layer_10=LAYER),
        folder("b", layer_1=LAYER, layer_2=bad, layer_10=bad),
    )
    assert (status, result["first_difference"]) == (1, "layer_2")


@pytest.mark.parametrize(
    "second", [{}, {"prompt_tokens": np.array([1, 3])}, {"prompt_tokens": np.array([1, 2, 3])}]
)
def test_missing_tensors_and_other_ids_never_agree(compare, folder, second):
    a = folder("a", layer_0=LAYER, prompt_tokens=np.array([1, 2]))
    status, result = compare(a, folder("b", layer_0=LAYER, **second))
    assert status == 1
    assert "prompt_tokens" in result["problems"][0]


@pytest.mark.parametrize(
    ("second", "message"),
    [({}, "neither"), ({"other": LAYER}, "share no"), ({"layer_0": np.array([{}])}, "pickles")],
)
def test_bad_input_exits_2(compare, folder, second, message):
    status, result = compare(folder("a", layer_0=LAYER), folder("b", **second))
    assert status == 2
    assert message in result["error"]


def test_our_own_dumps_compare(compare, settings):
    route = run_stages(settings, until="dump_max")
    status, result = compare(route.entry("dump_reference").path, route.entry("dump_max").path)
    assert status == 0
    assert result["taps"][-1]["tap"] == "logits"


def manual_dump():
    layers = np.random.default_rng(1).normal(size=(7, 12, 64)).astype(np.float32)
    names = ["post_embed", *(f"layer_{n:02}" for n in range(4)), "post_final_norm", "last_logits"]
    return dict(zip(names, layers, strict=True)) | {"prompt_tokens": np.arange(12)}


@pytest.mark.parametrize(
    ("moves", "words"),
    [
        (
            {
                "layer_00": "post_embed",
                "layer_01": "layer_00",
                "layer_02": "layer_01",
                "layer_03": "layer_02",
            },
            "shifted by one",
        ),
        ({"layer_03": "post_final_norm"}, "final norm"),
        ({"prompt_tokens": "others"}, "different token ids"),
    ],
)
def test_a_false_cliff_is_blamed_on_the_dumps(compare, folder, tmp_path, moves, words):
    right = manual_dump()
    wrong = right | {name: right.get(source, np.arange(1, 13)) for name, source in moves.items()}
    status, result = compare(folder("a", **wrong), folder("b", **right), "--out", tmp_path / "out")
    assert status == 1
    assert [words in cliff for cliff in result["false_cliffs"]] == [True]
    assert json.loads((tmp_path / "out/verdict.json").read_text())["verdict"] == "comparator_broken"


def test_a_true_cliff_is_suspected(compare, folder, tmp_path):
    right = manual_dump()
    wrong = right | {name: right[name] * 1.1 for name in list(right)[3:7]}
    status, result = compare(folder("a", **right), folder("b", **wrong), "--out", tmp_path / "out")
    (finding,) = json.loads((tmp_path / "out/verdict.json").read_text())["findings"]
    assert (status, result["false_cliffs"]) == (1, [])
    assert (finding["sites"], finding["status"]) == (["layers.2"], "suspected")
