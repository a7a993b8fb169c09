"""What each key does and does not follow. tests/workflow shows the same through Snakemake."""

import shutil

import hypothesis
import pytest
from hypothesis import strategies as st

from maxparity.errors import InputError
from maxparity.plan.config import parse_config
from maxparity.plan.port import snapshot_port
from maxparity.plan.resolve import resolve
from maxparity.report.write import write_reports
from maxparity.stages.route import Route
from maxparity.store import digests
from maxparity.workflow.build import build
from maxparity.workflow.direct import run_plan, run_stages
from support.models import edit_weights

STAGES = ["check_reference", "validate_comparator", "dump_reference", "dump_max", "compare"]


def keys(settings):
    route = Route(run_stages(settings, until="preflight"))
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
        return Route(resolve(parse_config(settings | {"candidate_backend": "max"}))).key(
            "preflight"
        )

    before = key()
    monkeypatch.setenv("MODULAR_CACHE_DIR", "/anywhere")
    assert key() == before
    monkeypatch.setenv("MODULAR_DEBUG", "nan-check")
    assert key() != before


def test_a_port_is_digested_with_its_neighbours_and_variables(tmp_path, monkeypatch):
    port = tmp_path / "ports/mine"
    port.mkdir(parents=True)
    (port / "__init__.py").write_text("def f():\n    import common\n")
    (port.parent / "common.py").write_text("import os\nMODE = os.getenv('MY_MODE')\n")

    def describe():
        snapshot = snapshot_port(port, tmp_path / "snapshots", [])
        return snapshot.digest, snapshot.variables

    first = describe()
    (port.parent / "unrelated.py").write_text("x = 1")
    (port / ".swap").write_text("x")
    assert describe() == first
    monkeypatch.setenv("MY_MODE", "fast")
    assert describe()[1] != first[1]
    (port.parent / "common.py").write_text("")
    assert describe()[0] != first[0]


def test_code_imported_from_elsewhere_is_in_the_key(settings, tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/far_away.py").write_text("SCALE = 1")
    (tmp_path / "mine.py").write_text("import far_away\ndef patch(model): pass")
    monkeypatch.syspath_prepend(tmp_path / "lib")
    settings["candidate_patch"] = str(tmp_path / "mine.py")
    before = keys(settings)
    (tmp_path / "lib/far_away.py").write_text("SCALE = 2")
    assert changed(before, keys(settings)) == {"dump_max", "compare"}


def test_a_checkpoint_edited_during_a_stage_is_not_stored(settings, tiny, tmp_path):
    model = edit_weights(tiny, tmp_path / "m", lambda w: w["model.norm.weight"].add_(1))
    plan = resolve(parse_config(settings | {"model": str(model)}))

    def step(*_):
        edit_weights(model, model, lambda w: w["model.norm.weight"].add_(1))

    with pytest.raises(InputError, match="changed while preflight ran"):
        build(plan, "preflight", tmp_path / "log", step)
    assert not Route(plan).entry("preflight").verify()


def test_fresh_measures_again_under_the_same_key(settings):
    first = Route(run_stages(settings, until="check_reference")).entry("check_reference")
    built_by = first.manifest().run_id
    assert (
        run_stages(settings, until="check_reference").run_id != first.manifest().run_id == built_by
    )
    again = run_stages(settings | {"fresh": True}, until="check_reference")
    assert first.manifest().run_id == again.run_id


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
        return Route(plan.model_copy(update=changes)).key("preflight")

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
    plan = run_stages(settings, until="compare").model_copy(update={"serve_url": "http://x"})
    again = plan.model_copy(update={"run_id": "other"})
    assert Route(plan).key("compare") == Route(again).key("compare")
    assert Route(plan).key("serve_check") != Route(again).key("serve_check")
