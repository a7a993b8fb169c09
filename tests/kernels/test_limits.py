"""Ports whose layers are right, and whose kernels MAX lacks for the GPU."""

import json
import subprocess
import sys

import pytest
from transformers import AutoConfig

from benchmarks.families import FAMILIES, SIZES
from benchmarks.traced import settings_of
from maxparity.api import open_run
from maxparity.candidate.options import DUMPED
from maxparity.candidate.traced.distinct_ops import distinct_ops
from maxparity.candidate.traced.runner import load_traced
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from support.models import save_tokenizer
from support.ports import line_of, write_mlp_port

pytestmark = pytest.mark.slow

# It adds nothing to the result, and routes among as many experts as the MLP is wide.
ROUTES = """
from max.nn.kernels import moe_router_group_limited
width = int(gate.shape[1])
bias = ops.constant(np.zeros(width, "f4"), DType.float32, gate.device)
scores = ops.sigmoid(gate.cast(DType.float32))
_, weights = moe_router_group_limited(scores, bias, width, 4, width // 32, 2, False, 1.0)
nothing = (ops.sum(weights) * 0).cast(up.dtype)
return self.down_proj(ops.silu(gate) * up + nothing)
"""


def described(folder, width):
    """A model's config and tokenizer. Its miniature's MLP is at most 256 wide."""
    sizes = SIZES | {"intermediate_size": width, "vocab_size": 320, "num_hidden_layers": 6}
    AutoConfig.for_model("llama", architectures=["LlamaForCausalLM"], **sizes).save_pretrained(
        folder
    )
    save_tokenizer(folder)
    return folder


@pytest.fixture
def judge(verdict_of_port, tmp_path):
    settings = {"miniature": True, "devices": "gpu", "kernel_seconds": 60}

    def run(width, body=ROUTES, **more):
        port = write_mlp_port(tmp_path / "my_port", body)
        return port, verdict_of_port(
            port, model=described(tmp_path / "model", width), **settings | more
        )

    return run


def test_a_limit_at_the_real_size_is_found_at_its_line_though_the_miniature_fits(judge, tmp_path):
    port, verdict = judge(width=320)
    (finding,) = verdict.findings
    assert (verdict.verdict, finding.cause, finding.status) == (
        "graph",
        "kernel_limit",
        "confirmed",
    )
    assert (finding.sites, finding.source.line) == (["layers.1.mlp"], line_of(port, "_, weights"))
    assert "4 of 320 experts, from 2 of 10 groups" in finding.detail
    assert "ops.top_k" in finding.fix
    assert (verdict.checked["traced_graph"], verdict.gates["check_graph"]) == ("passed", False)

    (script,) = (tmp_path / "out/max_op_fault").glob("*/one_op.py")
    assert json.loads(script.with_name("op.json").read_text())["target"]["architecture"] == "sm_90a"
    shown = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (shown.returncode, shown.stdout.strip()[-17:]) == (1, "does not compile."), shown.stderr


def test_a_port_within_the_limits_passes_and_its_answers_are_kept(judge, tmp_path):
    _, verdict = judge(width=512)
    (row,) = [row for row in verdict.coverage if row.aspect == "kernels"]
    assert (row.state, verdict.gates["check_graph"]) == ("passed", True)
    assert row.detail.startswith("Each of 3 special ops compiles alone for the H100")

    assert judge(512, ROUTES.replace("nothing", "zeros"))[1].gates["check_graph"]
    run = open_run(tmp_path / "out")
    assert "Compiling mo." not in (run.entry("kernels") / "log.txt").read_text()


@pytest.mark.long
def test_always_compiles_the_whole_model_for_a_pretend_gpu(judge, own_compile_cache):
    _, verdict = judge(width=512, compile="always")
    states = {row.aspect: row for row in verdict.coverage}
    assert "and so does the whole model" in states["kernels"].detail
    assert (states["compiled"].state, verdict.verdict) == ("unreached", "inconclusive")


def limits_of(row, folder, **changes):
    candidate = resolve(parse_config(settings_of(row, folder, **changes))).candidate
    with load_traced(candidate, DUMPED, folder, is_verified=True) as model:
        kernels = [own.kernel for own in distinct_ops(model.tracer, only_special=True)]
    return {(kernel.limit.kind, kernel.fails_to_run) for kernel in kernels if kernel.limit}


FEW_HEADS = {"num_attention_heads": 4, "num_key_value_heads": 4}
SECTIONS = FAMILIES["qwen2_5_vl"].text["rope_parameters"] | {"mrope_section": [12, 10, 10]}


@pytest.mark.parametrize(
    ("row", "changes", "limits"),
    [
        ("deepseek_v3+fp8", FEW_HEADS, {("latent_heads", True)}),
        ("deepseek_v3+fp8+b200", FEW_HEADS, set()),
        ("deepseek_v3+fp8+a100", {}, {("block_float8", False)}),
        ("glm_moe_dsa+fp8", {}, {("sparse_needs_blackwell", False)}),
        ("glm_moe_dsa+fp8+b200", {"n_routed_experts": 16}, {("experts_in_warps", False)}),
        ("qwen3_5", {"linear_key_head_dim": 64}, {("delta_heads", True)}),
        ("qwen3_5", {"linear_conv_kernel_dim": 3}, {("convolution_width", True)}),
        ("nemotron_h+b200", {"ssm_state_size": 32}, {("state_size", True)}),
        ("mamba+cpu", {"state_size": 4}, {("state_size", True)}),
        ("qwen2_5_vl", {"rope_parameters": SECTIONS}, {("rope_sections", False)}),
    ],
)
def test_a_declared_limit_is_named(tmp_path, row, changes, limits):
    assert limits_of(row, tmp_path, **changes) == limits
