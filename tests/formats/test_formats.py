"""What a release wrote must open in every later one. Add a folder for a new format; edit none."""

import shutil
import zipfile
from pathlib import Path

import pytest

from maxparity.api import open_run
from maxparity.compare.judge.standalone import compare_folders
from maxparity.compare.match.sides import Sides
from maxparity.records.base import FORMAT
from maxparity.records.diagnosis import Diagnosis
from maxparity.records.plan import Finished, Plan
from maxparity.records.probes import Probe
from maxparity.records.results import Comparison, Health, Local, Preflight, Validation
from maxparity.records.serving import ServingResult
from maxparity.records.verdict import Verdict
from maxparity.store import bundle, entries, migrations
from maxparity.store.dumps.folders import open_folder
from maxparity.store.tables import read_records, read_result
from support.checkout import ROOT
from support.command import in_process
from support.interface import interface

SAMPLES = sorted(Path(__file__).parent.glob("[0-9]*"))
RELEASES = sorted(Path(__file__).parent.glob("*-*"))  # named <format>-<commit>
RESULTS = {
    "preflight": Preflight,
    "check_reference": Health,
    "validate_comparator": Validation,
    "compare": Comparison,
    "bisect": Diagnosis,
    "serve_check": ServingResult,
}


def test_todays_formats_have_a_sample():
    newest = max(FORMAT, Verdict.model_fields["version"].default)
    assert SAMPLES[-1].name.partition("-")[0] == str(newest)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_a_released_store_opens_whole(sample, tmp_path):
    with zipfile.ZipFile(sample / "store.zip") as archive:
        archive.extractall(tmp_path)
    found = {path.parent.name: path for path in tmp_path.glob("*/*")}
    for path in tmp_path.glob("*/*"):
        assert entries.Entry(tmp_path, path.parent.name, path.name).verify()
    if (sample / "finished.json").exists():  # the store holds two runs: take the faulty one
        keys = migrations.load_json(Finished, (sample / "finished.json").read_bytes()).keys
        found |= {stage: tmp_path / stage / key for stage, key in keys.items()}
    results = {stage: read_result(found[stage], kind) for stage, kind in RESULTS.items()}
    assert results["bisect"].findings[0].cause == "activation"
    assert read_records(found["check_reference"] / "probes.parquet", Probe)[0].name == "short"
    assert len(read_records(found["compare"] / "local.parquet", Local)) == len(
        Sides(found["dump_reference"], found["dump_max"], "float32").alignment.points
    )
    assert (
        compare_folders(found["dump_reference"], found["dump_max"]).first_difference
        == "layers.0.mlp:out"
    )


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_a_released_bundle_and_verdict_open_whole(sample):
    status, output = in_process("verify", sample / "audit.zip")
    assert (status, output.count("as stated")) == (0, 2)
    files, _ = bundle.unpack(sample / "audit.zip")
    assert migrations.load_json(Plan, files["plan.json"]).candidate.backend == "torch"
    assert "logits" in open_folder(sample / "audit.zip")
    assert Verdict.model_validate_json((sample / "verdict.json").read_bytes()).verdict == "graph"


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_released_run_opens_through_the_api(release, tmp_path):
    with zipfile.ZipFile(release / "store.zip") as archive:
        archive.extractall(tmp_path / "store")
    (out := tmp_path / "faulty").joinpath(".work").mkdir(parents=True)
    finished = (release / "finished.json").read_text().replace("$ROOT", str(tmp_path))
    (out / ".work/finished.json").write_text(finished)
    shutil.copy(release / "verdict.json", out)
    run = open_run(out)
    assert run.verdict.findings[0].sites == ["layers.0.mlp"]
    assert "layers.0.mlp:out" in run.taps("candidate")
    reference, candidate = (
        run.tensor(side, "layers.0.mlp:in") for side in ("reference", "candidate")
    )
    assert reference.shape == (len(run.probes[0].ids), 16)
    assert abs(reference - candidate).max() < 1e-4
    assert (run.entry("dump_max") / "manifest.json").exists()


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_the_released_interface_is_still_there(release):
    released = (release / "interface.txt").read_text().splitlines()
    assert set(released) - set(interface(ROOT)) == set()
