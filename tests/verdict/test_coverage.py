"""What no check reached blocks the pass."""

import json
import shlex
from xml.etree import ElementTree

import pytest

from benchmarks.families import FAMILIES, seeded
from maxparity.errors import InputError
from maxparity.plan.settings.config import parse_config
from maxparity.records.results import Preflight
from maxparity.store.checkpoints.media import media_of
from maxparity.store.checkpoints.models import resolve_model
from support.checkout import snakemake
from support.models import edit_weights
from support.pipeline import run_stages
from support.ports import write_port


def states(verdict):
    return {row["aspect"]: row["state"] for row in verdict["coverage"]}


@pytest.mark.parametrize(
    "given", ["video,images", " Images ; VIDEO ", ["video", "images", "video"], "[images, video]"]
)
def test_waive_takes_a_list_as_people_write_it(given):
    assert parse_config({"waive": given}).waive == ["images", "video"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("layers", "cannot be waived"),
        ("images,weights", "cannot be waived"),
        ("compiled", "cannot be waived"),
        ("image", "Did you mean 'images'"),
    ],
)
def test_waive_refuses_what_it_cannot_leave_out(given, message):
    with pytest.raises(InputError, match=message):
        parse_config({"waive": given})


@pytest.mark.parametrize(
    ("more", "media"),
    [
        ({}, []),
        ({"image_token_id": 5, "video_token_id": 6, "audio_config": None}, []),
        ({"vision_config": {"depth": 1}}, ["images"]),
        ({"vision_config": {"depth": 1}, "video_token_id": 6}, ["images", "video"]),
        ({"thinker_config": {"audio_config": {"d_model": 8}}}, ["audio"]),
    ],
)
def test_a_checkpoint_has_the_media_that_it_has_a_tower_for(tiny, tmp_path, more, media):
    model = edit_weights(tiny, tmp_path / "m", lambda _: None)
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | more))
    assert media_of(resolve_model("model", str(model))) == media


def test_a_tower_is_also_known_by_its_tensors(tiny, tmp_path):
    def add(weights):
        weights["visual.patch.weight"] = weights["model.norm.weight"].clone()

    model = edit_weights(tiny, tmp_path / "m", add)
    assert media_of(resolve_model("model", str(model))) == ["images"]


def test_equal_weights_are_named_with_the_command_that_tells_them_apart(verdict_of, tiny, tmp_path):
    def level(weights):
        for name in weights:
            if "layernorm" in name:
                weights[name].fill_(1)

    verdict = verdict_of(model=edit_weights(tiny, tmp_path / "m", level))
    assert verdict.verdict == "parity"
    assert "input_layernorm" in verdict.summary
    words = shlex.split(verdict.summary.partition("A miniature can: ")[2])
    assert words[:2] == ["maxparity", "run"]
    assert {"miniature=true", f"out={tmp_path / 'out-miniature'}"} <= set(words)


@pytest.mark.slow
def test_a_model_that_sees_does_not_pass_on_its_text_alone(checkout, shared_store, tmp_path):
    model = seeded(tmp_path / "gemma", FAMILIES["gemma3_multimodal"])
    config = {"model": model, "devices": "gpu", "out": tmp_path / "out", "store": shared_store}
    outcome = snakemake(checkout, "check_graph", waive="kernels", **config)
    assert (outcome.status, outcome.verdict["verdict"]) == (1, "inconclusive")
    assert outcome.verdict["summary"].startswith("Not reached: images.")
    gaps = {aspect for aspect, state in states(outcome.verdict).items() if state != "passed"}
    assert gaps == {"images", "kernels", "compiled", "server"}
    tests = ElementTree.parse(outcome.out / "verdict.xml").iter("testcase")
    errors = [test.get("name") for test in tests if test.find("error") is not None]
    assert errors == ["coverage of images", "verdict"]
    assert "The candidate's graph is right" not in (outcome.out / "report.md").read_text()

    assert "set waive=kernels,images." in outcome.verdict["summary"]
    outcome = snakemake(checkout, "check_graph", waive="kernels,images", **config)
    assert (outcome.status, states(outcome.verdict)["images"]) == (0, "waived")
    assert "Waived: images, kernels." in outcome.verdict["summary"]


@pytest.mark.slow
def test_a_parser_is_an_aspect_whether_the_port_or_an_option_names_it(tiny, tmp_path):
    port = write_port(
        tmp_path / "my_port", 'ARCHITECTURES = [replace(llama_arch, tool_parser="qwen3_5")]'
    )
    settings = {"model": str(tiny), "custom_architectures": str(port), "compile": "never"}
    settings |= {"out": str(tmp_path / "out"), "store": str(tmp_path / "store")}
    route = run_stages(settings | {"max_args": {"reasoning_parser": "qwen3_5"}}, until="preflight")
    assert route.result("preflight", Preflight).aspects == ["tools", "reasoning"]
