"""What each key does and does not follow. tests/pipeline shows the same through Snakemake."""

import os
import shutil
import sys
from datetime import date, timedelta
from types import SimpleNamespace

import hypothesis
import pytest
from hypothesis import strategies as st

from maxparity.errors import InputError
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.store import digests
from maxparity.store.checkpoints import models
from support.models import edit_weights
from support.pipeline import MostlyHere, route_of, run_plan, run_stages, write_reports

STAGES = ["check_reference", "validate_comparator", "dump_reference", "dump_max", "compare"]


def keys(settings):
    route = run_stages(settings, until="preflight")
    return {stage: route.key(stage) for stage in STAGES}


def changed(before, after):
    return {stage for stage in STAGES if before[stage] != after[stage]}


def test_paths_are_in_no_key(settings, tiny, tmp_path):
    moved = shutil.copytree(tiny, tmp_path / "elsewhere")
    there = {"model": str(moved), "out": str(tmp_path / "o"), "store": str(tmp_path / "s")}
    assert keys(settings | there) == keys(settings)


def test_prompts_leave_the_validation_alone(settings, tmp_path):
    (tmp_path / "p.txt").write_text("Hello")
    after = keys(settings | {"prompts": str(tmp_path / "p.txt")})
    assert changed(keys(settings), after) == set(STAGES) - {"validate_comparator"}


def test_the_encoding_leaves_only_the_reference_check_alone(settings):
    after = keys(settings | {"encoding": "bfloat16"})
    assert changed(keys(settings), after) == set(STAGES) - {"check_reference"}


def test_only_settings_that_change_results_are_in_the_key(settings, monkeypatch):
    def key():
        return route_of(resolve(parse_config(settings | {"candidate_backend": "max"}))).key(
            "preflight"
        )

    before = key()
    monkeypatch.setenv("MODULAR_CACHE_DIR", "/anywhere")
    assert key() == before
    monkeypatch.setenv("MODULAR_DEBUG", "nan-check")
    assert key() != before


@pytest.mark.parametrize(
    "source",
    [
        "import far_away; scale = far_away.SCALE",
        "scale = __import__('far_' + 'away').SCALE",
        "scale = int(open(os.environ['FAR'] + '/scale.txt').read())",
        "scale = int(os.environ.get('MY_' + 'SCALE'))",
    ],
)
def test_whatever_a_port_really_reads_is_in_the_key(settings, tmp_path, monkeypatch, source):
    (far := tmp_path / "far").mkdir()
    (tmp_path / "port").mkdir()
    body = f"import os\ndef patch(model):\n    {source}\n    model.model.norm.weight *= scale"
    (tmp_path / "port/mine.py").write_text(body)
    monkeypatch.syspath_prepend(far)
    monkeypatch.setenv("PYTHONPATH", str(far), prepend=os.pathsep)
    monkeypatch.setenv("FAR", str(far))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    settings["candidate_patch"] = str(tmp_path / "port/mine.py")

    def run(scale):
        sys.modules.pop("far_away", None)
        (far / "far_away.py").write_text(f"SCALE = {scale}")
        (far / "scale.txt").write_text(str(scale))
        monkeypatch.setenv("MY_SCALE", str(scale))
        route = run_stages(settings)
        return write_reports(route)[0].verdict, route.key("dump_max")

    first, edited, undone = run(1), run(2), run(1)
    assert (first[0], edited[0], undone) == ("parity", "graph", first)
    sys.modules.pop("far_away", None)


def test_a_file_that_the_port_never_reads_is_in_no_key(settings, tmp_path):
    (tmp_path / "mine.py").write_text("def patch(model): pass")
    settings["candidate_patch"] = str(tmp_path / "mine.py")
    before = keys(settings)
    (tmp_path / "unrelated.py").write_text("x = 1")
    assert keys(settings) == before


def test_a_checkpoint_edited_during_a_stage_is_not_stored(settings, tiny, tmp_path):
    model = edit_weights(tiny, tmp_path / "m", lambda w: w["model.norm.weight"].add_(1))
    plan = resolve(parse_config(settings | {"model": str(model)}))

    def run(call, log):
        edit_weights(model, model, lambda w: w["model.norm.weight"].add_(1))
        return MostlyHere().run(call, log)

    with pytest.raises(InputError, match="changed while preflight ran"):
        run_plan(plan, "preflight", SimpleNamespace(run=run))
    assert not route_of(plan).entry("preflight").verify()


def test_fresh_measures_again_under_the_same_key(settings):
    first = run_stages(settings, until="check_reference").entry("check_reference")
    built_by = first.manifest().run_id
    assert (
        run_stages(settings, until="check_reference").plan.run_id
        != first.manifest().run_id
        == built_by
    )
    again = run_stages(settings | {"fresh": True}, until="check_reference")
    assert first.manifest().run_id == again.plan.run_id


OPTIONS = st.dictionaries(st.text("abc", min_size=1), st.integers(1, 3) | st.booleans(), max_size=4)


@hypothesis.settings(
    derandomize=True,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture],
)
@hypothesis.given(first=OPTIONS, second=OPTIONS, place=st.text("xyz", min_size=1))
def test_keys_are_equal_exactly_when_the_options_are(plan, first, second, place):
    def key(options, **changes):
        candidate = plan.candidate.model_copy(update={"max_args": options})
        changes |= {"candidate": candidate, "choices": [candidate]}
        return route_of(plan.model_copy(update=changes)).key("preflight")

    elsewhere = {"out": plan.out / place, "store": plan.store / place, "run_id": place}
    assert key(first) == key(dict(reversed(first.items())), **elsewhere)
    assert (key(first) == key(second)) == (
        repr(sorted(first.items())) == repr(sorted(second.items()))
    )


@pytest.fixture
def plan(settings):
    return resolve(parse_config(settings))


def test_a_second_run_reads_no_weights_for_its_keys(settings, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLE_NS", 0)
    resolve(parse_config(settings))
    read = []
    monkeypatch.setattr(digests, "digest_file", lambda path: read.append(path) or "0")
    resolve(parse_config(settings))
    assert read == []


def test_a_port_edited_during_a_run_is_dumped_as_it_was(settings, tmp_path):
    (port := tmp_path / "port.py").write_text("def patch(model): pass  # before")
    plan = resolve(parse_config(settings | {"candidate_patch": str(port)}))
    port.write_text("def patch(model): model.model.norm.weight *= 2")
    assert write_reports(run_plan(plan))[0].verdict == "parity"
    assert (
        write_reports(run_stages(settings | {"candidate_patch": str(port)}))[0].verdict == "graph"
    )


def test_the_result_of_anothers_server_is_never_reused(settings):
    plan = run_stages(settings, until="compare").submitted.model_copy(
        update={"serve_url": "http://x"}
    )
    again = plan.model_copy(update={"run_id": "other"})
    assert route_of(plan).key("compare") == route_of(again).key("compare")
    assert route_of(plan).key("serve_check") != route_of(again).key("serve_check")


def test_only_a_template_that_prints_the_date_is_stale_the_next_day(
    settings, tiny, tmp_path, monkeypatch
):
    dated = shutil.copytree(tiny, tmp_path / "dated")
    (dated / "chat_template.jinja").write_text("{{ strftime_now('%d %b %Y') }}")
    both = [settings, settings | {"model": str(dated)}]
    before = list(map(keys, both))
    monkeypatch.setattr(models, "date", SimpleNamespace(today=lambda: date.today() + timedelta(1)))
    stale = list(map(changed, before, map(keys, both)))
    assert stale == [set(), set(STAGES) - {"validate_comparator"}]
