"""End to end on real MAX and the default model.

These share one store and one compile, of the untapped model.
"""

import re
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest

from benchmarks import ports
from benchmarks.cases import CASES, Case, w
from benchmarks.serving_cases import SERVING_CASES
from maxparity.records.evidence.serving import ServingResult
from maxparity.store.tables import read_result
from support.checkout import copy_checkout, snakemake
from support.ports import write_adapter_port

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def default_run(checkout):
    return snakemake(checkout, devices="cpu")


@pytest.fixture
def run(checkout, default_run, tmp_path):
    return lambda **config: snakemake(checkout, devices="cpu", out=tmp_path / "out", **config)


def compiled_models():
    """MAX keeps one file for each compile. The other worker's tests add those of single ops."""
    kept = (Path.home() / ".cache/modular/.max_cache").glob("mof/mef/*/*")
    files = {file for file in kept if b"one_op" not in file.read_bytes()}
    assert files
    return files


def test_the_default_run_is_parity_through_a_real_server(default_run):
    assert (default_run.status, default_run.verdict["verdict"]) == (0, "parity"), default_run.output
    assert default_run.output.splitlines()[-1].startswith("verdict: parity.")
    assert "123 of 123 sublayers" in default_run.verdict["summary"]
    (entry,) = default_run.out.glob("store/serve_check/[0-9a-f]*")
    assert re.search(r"Server ready on http://127\.0\.0\.1:\d+", (entry / "log.txt").read_text())
    exchanges = pq.read_table(entry / "exchanges.parquet").to_pylist()
    answers = {row["probe"]: row for row in exchanges if row["mode"] == "streamed"}
    assert all(row["logprobs"] for row in exchanges if row["mode"] == "logprobs")
    assert set(default_run.verdict["checked"].values()) == {"passed"}
    gaps = [gap["check"] for gap in default_run.verdict["not_checked"]]
    not_served = {"sampling with penalties", "sampling with min_p", "prompt logprobs"}
    assert set(gaps) == {"the compiled model's sublayers", *not_served}
    assert {row["state"] for row in default_run.verdict["coverage"]} == {"passed"}
    served = read_result(entry, ServingResult)
    assert (served.passed("long_decode"), served.passed("sampled")) == (True, True)
    (kernels,) = [row for row in default_run.verdict["coverage"] if row["aspect"] == "kernels"]
    assert re.fullmatch(
        r"On the CPU, 8 ops agree with the evaluator in \d{4} cases.", kernels["detail"]
    )
    assert not {"validate_compiled", "dump_compiled"} & default_run.started
    assert (default_run.out / "report.html").stat().st_size < 5e6
    assert sum(file.stat().st_size for file in (default_run.out / "store").rglob("*")) < 2e9
    assert "Tokyo" in answers["chat"]["text"]
    assert answers["chat"]["finish_reason"] == "stop"
    assert "Rome" in answers["short"]["text"]


def test_no_process_outlives_the_run(default_run, checkout):
    running = psutil.process_iter(["cwd", "cmdline"])
    assert [p.info["cmdline"] for p in running if p.info["cwd"] == str(checkout)] == []


def test_running_again_starts_only_the_report(run):
    assert run().started == {"report"}


def test_the_example_names_its_site_and_no_other_without_a_compile(run):
    before = compiled_models()
    outcome = run(custom_architectures="examples/swapped_mlp")
    assert (outcome.verdict["verdict"], outcome.sites) == ("graph", ["layers.7.mlp"])
    assert outcome.causes == [("weight_exchanged", "confirmed")]
    assert "the fault" in outcome.verdict["findings"][0]["source"]["text"]
    assert outcome.started == {"preflight", "dump_max", "compare", "bisect", "report"}
    assert compiled_models() == before


def test_new_prompts_compile_nothing_and_nan_logits_are_survived(run, tmp_path):
    before = compiled_models()
    (tmp_path / "prompts.txt").write_text("One more prompt, of a length not seen before.\n")
    port = write_adapter_port(
        tmp_path / "nan_port",
        """
        w["layers.2.self_attn.v_proj.weight"] *= 1.5
        w["layers.20.mlp.down_proj.weight"][3, 5] = np.nan
        """,
    )
    outcome = run(custom_architectures=port, prompts=tmp_path / "prompts.txt", search_seconds=0)
    assert outcome.sites == ["layers.2.self_attn.v_proj", "layers.20.mlp.down_proj"]
    assert outcome.causes == [("weight_scaled", "confirmed"), ("non_finite_weight", "confirmed")]
    assert "lm_head" in outcome.verdict["not_checked"][0]["check"]
    assert "validate_comparator" not in outcome.started
    assert compiled_models() == before


def test_a_sample_of_the_benchmark_in_one_pass(run, tmp_path):
    names = ["missing", "exchanged-kv", "transposed-oblong", "fused-qkv-order", "scaled-norm"]
    faults = [case for case in CASES if case.name in names]
    layouts = [("roll", w(9, p), 7, int(p == "down")) for p in ("gate", "up", "down")]
    together = Case("sample", "stacked", {}, edits=[e for c in faults for e in c.edits] + layouts)
    before = compiled_models()
    port = ports.write_port(together, "max", tmp_path / "sample")
    outcome = run(custom_architectures=port, search_seconds=0)
    found = {
        finding["cause"]: [re.sub(r"\.\w+_proj$", "", site) for site in finding["sites"]]
        for finding in outcome.verdict["findings"]
        if finding["status"] == "confirmed"
    }
    assert found == {cause: sites for case in faults for cause, sites in case.expected.items()}
    assert len(outcome.causes) == len(names)
    assert compiled_models() == before


def serving_port(name, folder):
    return next(case for case in SERVING_CASES if case.name == name).write(folder / "planted")


def test_a_wrong_stop_set_is_harness_and_the_ports(run, tmp_path):
    verdict = run(custom_architectures=serving_port("stop-added", tmp_path)).verdict
    (finding,) = verdict["findings"]
    assert (verdict["verdict"], finding["cause"], finding["owner"]) == (
        "harness",
        "stop_tokens",
        "port",
    )


def test_a_wrong_page_table_in_a_batch_is_decode_state(run, tmp_path):
    before = compiled_models()
    verdict = run(custom_architectures=serving_port("batch-rows-reversed", tmp_path)).verdict
    (finding,) = verdict["findings"]
    assert (verdict["verdict"], finding["condition"], finding["step"]) == (
        "decode_state",
        "ragged_decode",
        1,
    )
    assert (finding["sites"], finding["owner"]) == (["layers.0.self_attn"], "port")
    assert (finding["option"], finding["shortest_prompt"]) == ("--max-batch-size=1", 2)
    assert "server" in [gap["check"] for gap in verdict["not_checked"]]
    assert compiled_models() == before


@pytest.mark.long
def test_modulev3_is_parity_and_its_control_is_modulev3(tmp_path):
    outcome = snakemake(copy_checkout(tmp_path), devices="cpu", max_args="{prefer_module_v3: true}")
    assert outcome.verdict["verdict"] == "parity", outcome.output
    assert "123 of 123 sublayers" in outcome.verdict["summary"]
    assert "max serve checks" in outcome.verdict["summary"]
    (log,) = outcome.out.glob("store/validate_comparator/*/log.txt")
    assert "LlamaForCausalLM_ModuleV3" in log.read_text()
