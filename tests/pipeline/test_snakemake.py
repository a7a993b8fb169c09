"""What Snakemake starts and what it leaves, in a copy of the checkout with a PyTorch candidate."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import zipfile
from xml.etree import ElementTree

import psutil
import pytest

from support.checkout import Outcome, assert_refused, copy_checkout, snakemake, start
from support.command import in_process, maxparity
from support.models import edit_weights
from support.processes import end_within

pytestmark = pytest.mark.slow

CONFIG = {
    "model": "model",
    "control_model": "control",
    "candidate_backend": "torch",
    "candidate_patch": "port.py",
    "devices": "cpu",
}
SOUND = "def patch(model):\n    pass\n"
BROKEN = "def patch(model):\n    model.model.norm.weight *= 2\n"
REFERENCE = {"check_reference", "dump_reference", "step_reference"}
CANDIDATE = {"preflight", "dump_max", "compare"}


@pytest.fixture(scope="module")
def first_run(tiny, tmp_path_factory):
    checkout = copy_checkout(tmp_path_factory.mktemp("checkout"))
    shutil.copytree(tiny, checkout / "model")
    shutil.copytree(tiny, checkout / "control")
    (checkout / "port.py").write_text(SOUND)
    return snakemake(checkout, **CONFIG)


@pytest.fixture
def checkout(first_run, tmp_path):
    """A finished run, moved to a path with a space and an accent."""
    return shutil.copytree(first_run.out.parent, tmp_path / "moved é")


def test_the_first_run_ends_on_its_verdict(first_run):
    assert first_run.status == 0
    assert first_run.started == REFERENCE | CANDIDATE | {
        "validate_comparator",
        "serve_check",
        "report",
    }
    assert first_run.output.splitlines()[-1].startswith("verdict: parity.")
    assert "cosine" in first_run.output
    for name in ("report.html", "report.md", "audit.zip"):
        assert (first_run.out / name).stat().st_size


def test_each_stage_leaves_a_log_and_its_peak_of_memory(first_run):
    assert all(log.stat().st_size for log in (first_run.out / "logs").iterdir())
    (manifest,) = first_run.out.glob("store/compare/*/manifest.json")
    assert 1e8 < json.loads(manifest.read_text())["peak_bytes"] < 4e9


def test_running_again_starts_only_the_report(first_run):
    again = snakemake(first_run.out.parent, **CONFIG)
    assert (again.started, again.verdict["verdict"]) == ({"report"}, "parity")


def test_moving_the_checkout_and_touching_every_file_reruns_nothing(checkout):
    for path in checkout.rglob("*"):
        os.utime(path)
    assert snakemake(checkout, **CONFIG).started == {"report"}


def test_editing_the_port_and_undoing_it(checkout):
    (checkout / "port.py").write_text(BROKEN)
    edited = snakemake(checkout, **CONFIG)
    assert edited.started == CANDIDATE | {"bisect", "report"}
    assert (edited.status, edited.sites) == (0, ["norm"])
    checked = snakemake(checkout, "check", **CONFIG)
    assert checked.status != 0
    assert checked.output.splitlines()[-1].startswith("verdict: graph.")

    (checkout / "port.py").write_text(SOUND)
    undone = snakemake(checkout, **CONFIG)
    assert (undone.started, undone.verdict["verdict"]) == ({"report"}, "parity")
    assert snakemake(checkout, "check", **CONFIG).status == 0


def test_changing_one_weight_reruns_both_dumps(checkout):
    edit_weights(
        checkout / "model", checkout / "model", lambda w: w["lm_head.weight"][0, 0].add_(1)
    )
    started = snakemake(checkout, **CONFIG).started
    assert started == REFERENCE | CANDIDATE | {"serve_check", "report"}


def test_changing_the_dumper_reruns_it_and_its_validation(checkout):
    dumper = checkout / "src/maxparity/pipeline/dumping.py"
    dumper.write_text(dumper.read_text() + "\n# edited\n")
    started = snakemake(checkout, **CONFIG).started
    assert started == {"validate_comparator", "dump_max", "compare", "serve_check", "report"}


def test_a_broken_reference_stops_at_the_gate(checkout):
    edit_weights(checkout / "model", checkout / "model", lambda w: w.pop("model.norm.weight"))
    outcome = snakemake(checkout, **CONFIG)
    assert (outcome.status, outcome.verdict["verdict"]) == (0, "reference_broken")
    assert outcome.started == {"preflight", "check_reference", "report"}


def test_a_damaged_entry_is_named_and_rebuilt_after_a_killed_run(checkout):
    (file,) = checkout.glob("results/store/dump_max/*/tensors/float32-64.parquet")
    file.write_bytes(file.read_bytes()[:-100])
    with start(checkout, **CONFIG) as killed:
        seen = ""
        while "[dump_max] started" not in seen and killed.poll() is None:
            seen += killed.stdout.readline()
        killed.kill()
    assert f"{file} differs from its manifest" in seen
    assert not (checkout / "results/verdict.json").exists()
    resumed = snakemake(checkout, **CONFIG)
    assert resumed.verdict["verdict"] == "parity"
    assert re.findall(r"\[(\w+)\] done", resumed.output) == ["dump_max"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"modle": "x"}, ["--config: unknown key 'modle'", "Did you mean 'model'?"]),
        ({"model": "./nowhere"}, ["'./nowhere' is not a folder", "config.json"]),
    ],
)
def test_a_refusal_is_short_and_withdraws_the_old_verdict(checkout, change, words):
    assert_refused(snakemake(checkout, **CONFIG | change), *words)


def test_a_model_that_cannot_be_fetched_is_refused(checkout, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    outcome = snakemake(checkout, **CONFIG | {"model": "nobody/nothing"})
    assert_refused(outcome, "'nobody/nothing'", "Check the spelling")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("flag", "change"), [("-n", {"fresh": True}), ("--dag", {}), ("-n", {"modle": "x"})]
)
def test_a_dry_run_changes_nothing(checkout, flag, change):
    before = contents(checkout / "results")
    outcome = snakemake(checkout, "report", flag, **CONFIG | change)
    assert ("modle" if "modle" in change else "preflight") in outcome.output
    assert contents(checkout / "results") == before


def test_it_works_as_a_module_of_another_workflow(checkout, tmp_path):
    paths = {key: str(checkout / CONFIG[key]) for key in ("model", "control_model")}
    config = CONFIG | paths | {"out": "parity", "store": str(checkout / "results/store")}
    (outer := tmp_path / "outer").mkdir()
    (outer / "port.py").write_text(BROKEN)
    (outer / "Snakefile").write_text(f"""
module maxparity:
    snakefile: {str(checkout / "Snakefile")!r}
    config: {config!r}

use rule * from maxparity as mp_*

rule mine:
    input: "parity/verdict.json"
    output: "copy.json"
    shell: "cp {{input}} {{output}}"
""")
    outcome = snakemake(outer, "mine")
    assert outcome.status == 0, outcome.output
    assert json.loads((outer / "copy.json").read_text())["verdict"] == "graph"
    (outer / "port.py").write_text(f"{SOUND}# The store has never seen this.\n")
    assert snakemake(outer, "mine").status == 0
    assert json.loads((outer / "copy.json").read_text())["verdict"] == "parity"


@pytest.mark.parametrize("out", ["run #2", "007", "a <b> {c}/d: e"])
def test_values_arrive_as_they_were_typed(checkout, out):
    (checkout / "port.py #2.py").write_text(BROKEN)
    words = [f"{k}={v}" for k, v in (CONFIG | {"candidate_patch": "port.py #2.py"}).items()]
    _, output = maxparity("run", "--out", out, *words, cwd=checkout)
    assert Outcome(0, output, checkout / out).sites == ["norm"]


def test_only_our_own_files_in_the_named_folder_are_removed(checkout):
    (notes := checkout / "notes").mkdir()
    (notes / "summary.md").write_text("Mine.")
    assert snakemake(checkout, **CONFIG, out="notes").verdict["verdict"] == "parity"
    assert maxparity("run", "out=notes", "badword", cwd=checkout)[0] == 2
    assert (checkout / "results/verdict.json").exists()
    assert not (notes / "verdict.json").exists()
    (notes / "report.md").write_text("Mine too.")
    assert_refused(snakemake(checkout, **CONFIG, out="notes"), "report.md is not maxparity's")
    assert [file.read_text() for file in sorted(notes.glob("*.md"))] == ["Mine too.", "Mine."]


def test_sigterm_stops_the_running_stage(checkout):
    (checkout / "port.py").write_text(
        "import os, pathlib, time\n"
        "def patch(model):\n"
        "    pathlib.Path('pid').write_text(str(os.getpid()))\n"
        "    time.sleep(600)\n"
    )
    with start(checkout, **CONFIG) as run:
        while run.poll() is None and not ((pid := checkout / "pid").exists() and pid.read_text()):
            time.sleep(0.2)
        step = psutil.Process(int(pid.read_text()))
        run.terminate()
        run.communicate(timeout=120)
    assert run.returncode != 0
    assert end_within(3, step)
    assert not list(checkout.glob("results/store/*/.*.draft"))
    assert not (checkout / "results/verdict.json").exists()


def test_the_command_runs_from_any_folder(checkout, tmp_path):
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    paths = {key: str(checkout / CONFIG[key]) for key in ("control_model", "candidate_patch")}
    (elsewhere / "case.yaml").write_text(json.dumps(paths))
    command = [sys.executable, "-c", "from maxparity.cli import main; main()", "run"]
    command += ["--model", checkout / "model", "--store", checkout / "results/store"]
    command += ["--configfile", "case.yaml", "--config", "candidate_backend=torch", "devices=cpu"]
    done = subprocess.run(command, cwd=elsewhere, capture_output=True, text=True)
    outcome = Outcome(done.returncode, done.stderr, elsewhere / "results")
    assert (outcome.status, outcome.started) == (0, {"report"})
    assert done.stdout.splitlines()[-1].startswith("verdict: parity.")


def test_a_sheet_shares_stages_and_outlives_a_crash_and_a_refusal(checkout):
    (checkout / "broken.py").write_text(BROKEN)
    (checkout / "crashes.py").write_text(
        "import os\ndef patch(model):\n    print('last words')\n    os.abort()"
    )
    rows = [
        "name,candidate_patch,encoding,expect",
        "crash,crashes.py,,",
        "typo,,bf17,",
        "good,,,",
        "bad,broken.py,,graph",
        "twin,broken.py,,parity",
    ]
    (checkout / "cases.csv").write_text("\n".join(rows))
    outcome = snakemake(checkout, **CONFIG, cases="cases.csv")
    summary = json.loads((outcome.out / "summary.json").read_text())["cases"]
    assert [case["verdict"] for case in summary] == [None, None, "parity", "graph", "graph"], (
        outcome.output
    )
    assert outcome.status != 0
    assert [case["state"] for case in summary] == ["crashed", "refused", *["finished"] * 3]
    assert [case["as_expected"] for case in summary] == [None, None, None, True, False]
    assert summary[3]["findings"] == [
        {"sites": ["norm"], "cause": "weight_scaled", "status": "confirmed"}
    ]
    tests = ElementTree.parse(outcome.out / "summary.xml").iter("testcase")
    problems = [[child.tag for child in test] for test in tests]
    assert problems == [["error"], ["error"], [], [], ["failure"]]
    assert "bf17" in summary[1]["summary"]
    assert re.findall(r"\[bisect\] (\w+)", outcome.output) == ["started", "done"]
    assert 'href="bad/report.html"' in (outcome.out / "summary.html").read_text()
    assert "last words" in (outcome.out / "crash/report.md").read_text()
    assert not (outcome.out / "crash/verdict.json").exists()
    assert "port: crashes.py, digest" in in_process("verify", outcome.out / "crash/audit.zip")[1]
    assert not (outcome.out / "verdict.json").exists()

    (checkout / "cases.csv").write_text(
        "name,candidate_patch\ngood,broken.py\nbad,\ntwin,broken.py"
    )
    again = snakemake(checkout, **CONFIG, cases="cases.csv")
    good, bad, twin = json.loads((again.out / "summary.json").read_text())["cases"]
    fault = [{"cause": "weight_scaled", "sites": ["norm"]}]
    assert (again.status, good["changes"]["previous"], twin["expected"]) == (0, "parity", None)
    assert (
        good["changes"]["new"] == bad["changes"]["fixed"] == twin["changes"]["remaining"] == fault
    )
    assert "New: weight_scaled at norm." in again.output


def test_snakemakes_own_report_holds_ours(checkout):
    outcome = snakemake(checkout, "--report", "own.zip", **CONFIG)
    assert outcome.status == 0, outcome.output
    assert outcome.verdict["verdict"] == "parity"
    assert "Missing metadata" not in outcome.output
    with zipfile.ZipFile(checkout / "own.zip") as archive:
        assert any(name.endswith("/verdict.json") for name in archive.namelist())
        page = archive.read("own/report.html").decode()
    assert "Read this first" in page
    times = re.findall(r'"rule": "(\w+)", "runtime": ([\d.]+)', page)
    assert {rule for rule, seconds in times if float(seconds)} >= {"dump_max", "compare"}


def test_report_is_the_default_target(checkout):
    (checkout / "port.py").write_text(BROKEN)
    assert snakemake(checkout, "--nocolor", **CONFIG).sites == ["norm"]


def test_two_runs_share_a_store(checkout):
    (checkout / "port.py").write_text(BROKEN)
    runs = {out: start(checkout, **CONFIG, out=out) for out in ("one", "two")}
    outputs = {out: run.communicate()[0] for out, run in runs.items()}
    for out, run in runs.items():
        assert Outcome(run.returncode, outputs[out], checkout / out).sites == ["norm"]
    assert sorted(re.findall(r"\[(\w+)\] done", "".join(outputs.values()))) == sorted(
        CANDIDATE | {"bisect"}
    )


def test_a_full_disk_stores_nothing_and_the_run_resumes(checkout):
    (checkout / "port.py").write_text(
        "import os, resource\n"
        "def patch(model):\n"
        "    if os.path.exists('full'):\n"
        "        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))\n"
    )
    (checkout / "full").touch()
    assert_refused(snakemake(checkout, **CONFIG), "dump_max found no room", "maxparity gc")
    assert len(list(checkout.glob("results/store/dump_max/*/"))) == 1
    finished = set(checkout.glob("results/store/preflight/[!.]*"))
    assert maxparity("gc", cwd=checkout)[0] == 0
    assert set(checkout.glob("results/store/preflight/[!.]*")) == finished
    (checkout / "full").unlink()
    assert snakemake(checkout, **CONFIG).verdict["verdict"] == "parity"
