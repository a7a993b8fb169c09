"""What a release wrote must open in every later one. Add a folder for a new format; edit none.

Each sample has a Llama of one layer whose candidate takes GELU for SiLU, and the entries of a sound
run too. In finished.json, $ROOT is the folder around the model, the run and the store.
"""

import json
import re
import shutil
import zipfile
from importlib import metadata
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from maxparity.api import open_bundle, open_run
from maxparity.compare.judge.standalone import compare_folders
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import Config, parse_config
from maxparity.records import results
from maxparity.records.base import FORMAT
from maxparity.records.config_values import Setting
from maxparity.records.diagnosis import Diagnosis
from maxparity.records.evidence.checks import Isolated
from maxparity.records.evidence.serving import ServingResult
from maxparity.records.graph import OpRow, SourceRow, Trace
from maxparity.records.plan import Plan
from maxparity.records.probes import Probe
from maxparity.records.sites import Match, Site
from maxparity.records.taps import TapRow
from maxparity.records.verdict import Verdict
from maxparity.report.words.checks import describe
from maxparity.store import migrations
from maxparity.store.dumps.folders import find_tensors
from maxparity.store.dumps.slices import Slice
from maxparity.store.dumps.tensors import Dump
from maxparity.store.entries import Entry
from maxparity.store.layout import TOKENIZER
from maxparity.store.tables import RESULT, read_records, read_result, read_rows
from support.checkout import ROOT
from support.command import in_process, maxparity
from support.interface import interface
from support.models import save_model

SAMPLES = sorted(Path(__file__).parent.glob("[0-9]*"))
RELEASES = sorted(Path(__file__).parent.glob("*-*"))  # named <format>-<commit>
RUNS = [sample for sample in SAMPLES if (sample / "finished.json").exists()]
# Results that 6900a50 wrote from made-up failures, which take a compile or a server to meet.
FAILURES = Path(__file__).with_name("1-6900a50") / "failures"
RESULTS = {
    "preflight": results.Preflight,
    "check_reference": results.Health,
    "validate_comparator": results.Validation,
    "dump_max": Trace,
    "compare": results.Comparison,
    "bisect": Diagnosis,
    "step_reference": ServingResult,
    "check_decoding": ServingResult,
    "serve_check": ServingResult,
}
TABLES = {
    "accumulated": results.Accumulated,
    "generated": results.Generation,
    "graph": OpRow,
    "local": results.Local,
    "matches": Match,
    "probes": Probe,
    "server_probes": Probe,
    "settings": Setting,
    "sites": Site,
    "slices": Slice,
    "sources": SourceRow,
    "taps": TapRow,
    "tokenizer": ServingResult,
}
GELU = "import torch\ndef patch(model):\n    model.model.layers[0].mlp.act_fn = torch.nn.GELU()"


def each(samples):
    return pytest.mark.parametrize("sample", samples, ids=lambda path: path.name)


@pytest.fixture
def store(sample, tmp_path):
    with zipfile.ZipFile(sample / "store.zip") as archive:
        archive.extractall(tmp_path / "store")
    return tmp_path / "store"


@pytest.fixture
def finished(sample, tmp_path):
    return json.loads((sample / "finished.json").read_text().replace("$ROOT", str(tmp_path)))


@pytest.fixture
def out(sample, store, finished, tmp_path):
    (out := tmp_path / "faulty").joinpath(".work").mkdir(parents=True)
    shutil.copy(sample / "verdict.json", out)
    register(finished, out, store)
    return out


@pytest.fixture
def model(finished, tmp_path):
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8}
    sizes = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16}
    length = finished["plan"]["reference"]["model"]["max_positions"]
    return save_model(tmp_path / "tiny", **heads, **sizes, max_position_embeddings=length)


def register(finished, out, store):
    (store / "runs").mkdir(exist_ok=True)
    for path in (out / ".work/finished.json", store / f"runs/run-{'0' * 32}.json"):
        path.write_text(json.dumps(finished))


def entries_in(store):
    return {(path.parts[-3], path.parts[-2]) for path in store.glob("*/*/manifest.json")}


def layout_of(sample):
    """A dump's index names its other files, and the columns of a result are no interface."""
    found = set(open_bundle(sample / "audit.zip").files)
    with zipfile.ZipFile(sample / "store.zip") as archive:
        for name in archive.namelist():
            stage, _, file = name.split("/", 2)
            found.add(f"{stage}/{file}")
            if file.endswith(".parquet") and file not in (RESULT, TOKENIZER):
                columns = pq.read_schema(archive.open(name)).names
                found |= {f"{stage}/{file}: {column}" for column in columns}
    return {name for name in found if not re.search(r"^slices/|(float32|int64)-\d", name)}


def sentences(value):
    """A subcheck's name and state are no sentences."""
    if isinstance(value, dict):
        return sentences([item for key, item in value.items() if key not in ("name", "state")])
    if isinstance(value, list):
        return {found for item in value for found in sentences(item)}
    return {value} if isinstance(value, str) and " " in value.strip() else set()


def test_todays_formats_have_a_sample():
    newest = max(FORMAT, Verdict.model_fields["version"].default)
    assert SAMPLES[-1].name.partition("-")[0] == str(newest)


def test_todays_format_has_every_file_and_column_of_the_last_release():
    old, new = (layout_of(sample) for sample in (FAILURES.parent, SAMPLES[-1]))
    assert old - new == set()


@each(SAMPLES)
def test_every_table_of_a_store_opens_and_keeps_its_sentences(store):
    assert {stage for stage, _ in entries_in(store)} >= {"dump_max", "compare", "bisect"}
    for stage, key in entries_in(store):
        entry = Entry(store, stage, key)
        assert entry.verify()
        for path in entry.path.glob("*.parquet"):
            if not path.stem.endswith("_tokens"):  # those are plain columns
                kind = RESULTS[stage] if path.stem == "result" else TABLES[path.stem]
                records = [record.model_dump() for record in read_records(path, kind)]
                assert sentences(records) >= sentences(read_rows(path))
        for index in entry.path.glob("*/index.parquet"):
            assert Dump(index.parent).taps()


@each(RUNS)
def test_a_diagnosis_keeps_its_finding(out):
    run = open_run(out)
    (stored,) = run.verdict.findings
    found = read_result(run.entry("bisect"), Diagnosis).hypotheses[0]
    assert (found.claim.cause, found.sites) == (stored.cause, stored.sites)
    assert found.figures == stored.figures


@pytest.mark.parametrize(
    ("name", "verdict", "topics"),
    [
        ("decoder", "decode_state", ["incremental_decode", "streamed"]),
        ("encoder", "decode_state", ["mixed_batch", "token_ids"]),
        ("tokenizer", "harness", ["alone"]),
    ],
)
def test_a_failure_of_serving_stays_one(name, verdict, topics):
    (result,) = read_records(path := FAILURES / f"{name}.parquet", ServingResult)
    assert (result.verdict, [fault.topic for fault in result.faults]) == (verdict, topics)
    assert sentences(result.model_dump()) >= sentences(read_rows(path))


def test_an_isolated_op_is_worded_as_it_was():
    found = read_records(path := FAILURES / "isolated.parquet", Isolated)
    for isolated, row in zip(found, read_rows(path), strict=True):
        words = describe(isolated, None, "MAX")
        assert getattr(words, "evidence", [words]) == [row["detail"]]


def test_a_fault_in_unused_weights_is_kept():
    (comparison,) = read_records(FAILURES / "unused_weights.parquet", results.Comparison)
    assert [found.claim.cause for found in comparison.wrong_weights] == ["weights"]
    assert not comparison.faults


@each(SAMPLES)
def test_a_bundle_and_a_verdict_open_whole(sample):
    status, output = in_process("verify", sample / "audit.zip")
    assert (status, output.count("as stated")) == (0, 2)
    bundle = open_bundle(sample / "audit.zip")
    assert bundle.plan.config.keys() == Config.model_fields.keys()
    assert bundle.plan.choices == [bundle.plan.candidate]
    assert "fault" in bundle.metrics()["state"].to_pylist()
    verdict = migrations.load_json(Verdict, (sample / "verdict.json").read_bytes())
    assert verdict.gates == {"check": False, "check_graph": False}
    for own, bundled in zip(verdict.findings, bundle.verdict.findings, strict=True):
        assert own.model_copy(update={"patch": bundled.patch}) == bundled
        assert bool(own.patch) == bool(bundled.patch)  # the bundle's has no lines of context
    assert (verdict.verdict, verdict.findings[0].cause) == ("graph", "activation")


@each(RUNS)
def test_a_run_opens_through_the_api(out):
    run = open_run(out)
    assert run.verdict.findings[0].sites == ["layers.0.mlp"]
    assert run.runner == ("traced" if run.plan.candidate.backend == "max" else "torch")
    assert "layers.0.mlp:out" in run.taps("candidate")
    reference, candidate = (
        run.tensor(side, "layers.0.mlp:in") for side in ("reference", "candidate")
    )
    assert reference.shape == (len(run.probes[0].ids), 16)
    assert abs(reference - candidate).max() < 1e-4
    faults = [row["tap"] for row in run.metrics().to_pylist() if row["state"] == "fault"]
    assert faults == ["layers.0.mlp:out"]
    assert compare_folders(run.entry("dump_reference"), out).first_difference == faults[0]


@each(RUNS)
def test_gc_keeps_just_what_a_run_rests_on(out, store, finished):
    assert entries_in(store) > set(finished["keys"].items())
    assert in_process("gc", "--store", store)[0] == 0
    assert entries_in(store) == set(finished["keys"].items())


@each([Path(__file__).with_name("1-6900a50")])
def test_the_compiled_entries_of_format_1_lie_beside_the_traced(out, store, finished):
    """The sound run's entries play those of a compiled model."""
    keys = finished["keys"]
    for stage, compiled in (("dump_max", "dump_compiled"), ("compare", "compare_compiled")):
        (path,) = (p for p in store.glob(f"{stage}/*/manifest.json") if keys[stage] not in p.parts)
        path.write_text(json.dumps(json.loads(path.read_text()) | {"stage": compiled}))
        keys[compiled] = path.parent.name
    register(finished, out, store)
    in_process("gc", "--store", store)
    run = open_run(out)
    assert run.runner == "compiled"
    assert run.entry("dump_max") == store / "dump_max" / keys["dump_compiled"]
    assert find_tensors(out) == run.entry("dump_max") / "tensors", "it serves as a reference"
    assert run.entry("compare_traced") == store / "compare" / keys["compare"]
    assert "fault" not in run.metrics()["state"].to_pylist()
    in_process("gc", "--store", store, "--all")
    assert not entries_in(store)


@each([Path(__file__).with_name("1-92846cc")])
def test_a_max_candidate_of_the_first_release_was_compiled(finished):
    finished["plan"]["candidate"]["backend"] = "max"
    assert migrations.load_json(Plan, json.dumps(finished["plan"]).encode()).runner == "compiled"


@pytest.mark.parametrize("text", ["{}", "[]", '{"candidate": 1}', "[" * 10_000])
def test_what_is_no_plan_of_any_format_is_refused(text):
    with pytest.raises(ValueError, match=r"no Plan|recursion"):
        migrations.load_json(Plan, text.encode())


@each(RUNS)
def test_a_run_and_a_bundle_serve_as_a_stored_reference(sample, out, settings):
    short = open_run(out).probes[0].ids
    for reference in (out, sample / "audit.zip"):
        plan = resolve(parse_config(settings | {"reference": str(reference)}))
        assert short in [prompt.ids for prompt in plan.prompts]


@pytest.mark.slow
@each(RUNS)
def test_a_guess_is_tried_on_a_run(out, store, finished, model):
    """Nobody has run that reference here, so it must name today's transformers."""
    versions = finished["plan"]["reference"]["environment"]["versions"]
    versions["transformers"] = metadata.version("transformers")
    register(finished, out, store)
    status, output = maxparity("try", "hidden_act=gelu", "--out", out)
    assert (status, "explains: layers.0.mlp" in output) == (0, True), output


@pytest.mark.slow
@each(RELEASES)
def test_a_bundle_is_reproduced(sample, model, tmp_path):
    words = [f"model={model}", f"control_model={model}", f"store={tmp_path / 'new'}"]
    if open_bundle(sample / "audit.zip").plan.candidate.backend == "torch":
        (tmp_path / "fault.py").write_text(GELU)
        words.append(f"candidate_patch={tmp_path / 'fault.py'}")
    status, output = maxparity(
        "reproduce", sample / "audit.zip", *words, "--trust-port", cwd=tmp_path
    )
    assert (status, output.splitlines()[-1]) == (0, "reproduced: graph then, graph now."), output


@each(RELEASES)
def test_the_released_interface_is_still_there(sample):
    released = (sample / "interface.txt").read_text().splitlines()
    assert set(released) - set(interface(ROOT)) == set()
