"""The target profile on real MAX ports. Only the long test compiles."""

import io
import json
import os
import re
import shlex
import shutil

import pytest
import torch
from max._entrypoints.pipelines import cli_pipeline
from max.benchmark.benchmark_serving import parse_args
from max.profiler.oneshot._nsys import render_nsys_kernel_summary
from playwright.sync_api import sync_playwright
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoModelForCausalLM

from benchmarks.traced import settings_of
from maxparity.errors import InputError
from maxparity.pipeline.build import build
from maxparity.pipeline.route import Route
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.profile.max_tools import read_kernels
from maxparity.profile.page import gpu_steps
from maxparity.profile.protocol import PROFILE
from maxparity.profile.records import Estimate, Latency
from maxparity.profile.time_server import why_no_kernels
from maxparity.report.privacy import Scrubber
from support.checkout import ROOT, snakemake
from support.models import save_mixture, save_model
from support.pipeline import MostlyHere
from support.ports import line_of, write_port
from support.slow_port import SLOW_PORT

pytestmark = pytest.mark.slow
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HOSTILE = "<img src=x onerror=alert(1)>"


def estimate(settings):
    """Build only what the costs need."""
    plan = resolve(parse_config(settings), ["profile"])
    route = Route(plan, PROFILE.stages)
    for stage in ("preflight", "check_reference", "dump_reference", "dump_max", "profile"):
        build(route, stage, plan.out / "log.txt", MostlyHere())
    return route.result("profile", Estimate)


def counted_by_pytorch(folder, tokens):
    """Return the FLOPs of each module, for a prefill and for the step after it."""
    eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
    model = AutoModelForCausalLM.from_pretrained(folder, **eager).float()
    counts, cache = {}, None
    for phase, length in (("prefill", tokens), ("decode", 1)):
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            ids = torch.ones(1, length, dtype=torch.long)
            cache = model(ids, past_key_values=cache, logits_to_keep=1).past_key_values
        for name, ops in counter.get_flop_counts().items():
            counts[name.partition(".")[2].removeprefix("model."), phase] = sum(ops.values())
    return counts


@pytest.mark.parametrize("name", ["llama+tp", "qwen3", "gemma3"])
def test_a_stock_model_has_pytorchs_flops_at_each_site_and_no_finding(name, tmp_path):
    settings = settings_of(f"{name}+a100", tmp_path)
    found = estimate(settings)
    assert (found.findings, found.notes) == ([], [])
    expected = counted_by_pytorch(settings["model"], found.sites[0].tokens)
    rows = {(row.site, row.phase): row for row in found.sites}
    assert {("layers.1.self_attn", "decode"), ("lm_head", "prefill")} < rows.keys()
    for key, row in rows.items():
        assert row.flops == pytest.approx(expected.get(key, 0), rel=0.02), key
        assert (row.seconds, row.uncounted) == (None, [])
    # One token's MLP is bound by reading three bfloat16 matrices, which the devices share.
    mlp, weights = rows["layers.0.mlp", "decode"], 3 * 256 * 256 * 2
    assert mlp.bytes == pytest.approx(weights, rel=0.03)
    assert mlp.least_seconds == pytest.approx(
        weights / 2.039e12 / len(settings["devices"].split(",")), rel=0.03
    )
    for phase in ("prefill", "decode"):
        by_line, by_site = ([r for r in t if r.phase == phase] for t in (found.lines, found.sites))
        assert sum(row.flops for row in by_line) == sum(row.flops for row in by_site)


def test_a_stock_mixture_pays_for_the_chosen_experts_alone(tmp_path):
    found = estimate(settings_of("qwen3_moe", tmp_path))
    (mlp,) = (row for row in found.sites if (row.site, row.phase) == ("layers.0.mlp", "decode"))
    weights = 2 * 3 * 256 * 256 + 8 * 256  # of two experts, and of the router
    assert (mlp.flops, mlp.bytes) == (2 * weights, pytest.approx(2 * weights, rel=0.05))
    assert "all_experts" not in [finding.cause for finding in found.findings]


@pytest.mark.parametrize("name", ["llama+nvfp4+b200", "deepseek_v3+fp8"])
def test_quantised_and_latent_ops_have_the_flops_of_the_plain_model(name, tmp_path):
    found = estimate(settings_of(name, tmp_path))
    plain = settings_of(name.partition("+")[0], tmp_path)["model"]
    expected = counted_by_pytorch(plain, found.sites[0].tokens)
    assert not [row.site for row in found.sites if row.uncounted]
    rows = [
        row for row in found.sites if row.phase == "prefill" and row.site.endswith(("n", "mlp"))
    ]
    assert len(rows) >= 4
    for row in rows:
        assert row.flops == pytest.approx(expected[row.site, "prefill"], rel=0.02), row.site


def test_every_expert_for_every_token_is_found(shared_store, tmp_path):
    settings = {"model": str(save_mixture(tmp_path / "model", "qwen2_moe")), "compile": "never"}
    settings |= {"custom_architectures": str(ROOT / "tests/support/moe_port"), "devices": "cpu"}
    settings |= {"out": str(tmp_path / "out"), "store": str(shared_store)}
    (finding,) = estimate(settings).findings
    assert (finding.cause, finding.sites) == ("all_experts", [f"layers.{n}.mlp" for n in range(3)])
    assert (finding.source.file, "@" in finding.source.text) == ("moe_port/__init__.py", True)


@pytest.fixture(scope="module")
def slow(checkout, shared_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slow")
    source = SLOW_PORT.replace("self.norm(h))", f"self.norm(h))  # {HOSTILE}")
    config = {"custom_architectures": write_port(folder / "my_port", source)}
    config |= {"model": save_model(folder / "model", hidden_size=128, head_dim=32)}
    config |= {"encoding": "bfloat16", "out": folder / "out", "store": shared_store}
    config |= {"waive": "kernels"}
    return snakemake(checkout, "profile", **config), config["custom_architectures"]


def test_five_causes_are_named_with_their_lines_and_work_on_constants_is_not(slow):
    outcome, port = slow
    assert outcome.status == 0, outcome.output
    profile = json.loads((outcome.out / "profile.json").read_text())
    assert profile["verdict"] == outcome.verdict["verdict"]
    assert outcome.verdict["checked"]["traced_graph"] == "passed"
    mixing = [f"layers.{n}.{name}" for n in range(3) for name in ("self_attn", "mlp")]
    expected = [
        ("all_logits", ["lm_head"], "self.lm_head("),
        ("decode_repeats_prefill", [*mixing, "lm_head"], "tokens.all"),
        ("float32_matmul", ["layers.1.mlp"], "inner @ down.T"),
        ("host_transfer", ["layers.2.mlp"], "(x)).to(DeviceRef.CPU())"),
        ("unfused_attention", ["layers.0.self_attn"], "scores = "),
    ]
    found = sorted((f["cause"], f["sites"], f["source"]["line"]) for f in profile["findings"])
    assert found == [(cause, sites, line_of(port, text)) for cause, sites, text in expected]
    for finding in profile["findings"]:
        assert finding["lost_prefill_seconds"] + finding["lost_decode_seconds"] > 0
        assert f"{finding['cause']} (slow)" in outcome.output


@pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="Chromium is not installed")
def test_the_page_gives_the_verdict_then_the_plot_and_shows_source_as_text(slow):
    outcome, port = slow
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 375, "height": 700}, offline=True)
        page.goto((outcome.out / "profile.html").as_uri())
        text = page.locator("body").inner_text()
        assert text.index(outcome.verdict["verdict"]) < text.index("Slow: ")
        assert (HOSTILE in text, page.locator("img").count()) == (True, 0)
        assert "have not been tested on a GPU" in text
        assert str(port) not in text
        widths = [bar.bounding_box()["width"] for bar in page.locator("#plot-prefill .least").all()]
        assert widths == sorted(widths, reverse=True)
        assert widths[0] > 10 * widths[-1]
        assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_maxs_own_parsers_take_the_commands_for_a_gpu(tiny, tmp_path):
    settings = {"model": str(tiny), "devices": "gpu", "out": str(tmp_path), "store": str(tmp_path)}
    plan = resolve(parse_config(settings))
    texts = [re.sub(r"\$\{MODEL.*?\}", str(tiny), s.text) for s in gpu_steps(plan, Scrubber(plan))]
    _, benchmark, generate, *_ = (shlex.split(text)[2:] for text in texts)
    assert parse_args(benchmark).collect_gpu_stats
    assert cli_pipeline.make_context("max generate", generate).params["profile"]


def test_maxs_own_table_of_kernels_is_read(tmp_path, monkeypatch):
    """A script that prints two kernels stands in for nsys."""
    rows = 'Time (%),Total Time (ns),Instances,Name\\n25,500000,40,"norm<1, 2>"\\n75,1500000,8,gemm'
    (nsys := tmp_path / "nsys").write_text(f"#!/bin/sh\nprintf '%b\\n' '{rows}'\n")
    nsys.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    output = io.StringIO()
    assert render_nsys_kernel_summary("run.nsys-rep", 15, output)
    found = read_kernels(f"{output.getvalue()}\n=== Python ===\n 90.0%  1.00 s  1  execute\n")
    assert [(k.name, k.share, k.seconds, k.runs) for k in found] == [
        ("gemm", 0.75, 1.5e-3, 8),
        ("norm<1, 2>", 0.25, 5e-4, 40),
    ]
    idle, busy = (
        Latency(first_token_seconds=1, between_tokens_seconds=1, utilisation=[share])
        for share in (0.2, 0.9)
    )
    assert ("idle" in why_no_kernels(idle, False), why_no_kernels(busy, False)) == (True, None)


def test_a_pytorch_candidate_has_no_profile(settings):
    with pytest.raises(InputError, match="'profile' needs candidate_backend=max"):
        resolve(parse_config(settings), ["profile"])


@pytest.mark.long
def test_on_a_cpu_each_site_gets_its_measured_time(checkout, shared_store, tmp_path):
    model = save_model(tmp_path / "model", hidden_size=128, head_dim=32)
    outcome = snakemake(checkout, "profile", model=model, devices="cpu", store=shared_store)
    profile = json.loads((outcome.out / "profile.json").read_text())
    assert (outcome.status, profile["verdict"]) == (0, "parity")
    seconds = {(row["site"], row["phase"]): row["seconds"] for row in profile["sites"]}
    assert all(seconds.values())
    assert seconds["layers.1.mlp", "prefill"] > seconds["layers.1.mlp", "decode"]
    assert sum(seconds.values()) < 2 * profile["measured"]["prefill_seconds"]
    assert (
        0 < profile["latency"]["between_tokens_seconds"] < profile["latency"]["first_token_seconds"]
    )
