"""The line of a fault in a real MAX port is the one at which a small change mends its site."""

import re
import textwrap

import pytest

from benchmarks.copied_port import LIBRARIES
from benchmarks.traced import settings_of
from support.models import save_model
from support.ports import line_of, write_mlp_port, write_port

OWN_ROPE = """
from max.dtype import DType
from max.graph import DeviceRef, ops
from max.nn.rotary_embedding import RotaryEmbedding

def frequencies(self):
    steps = ops.range(0, self.head_dim, 2, dtype=DType.float64, device=DeviceRef.CPU())
    exponents = steps * 1.0 / self.head_dim
    powers = self.theta**exponents
    inverse = 1.0 / (powers + 0.5)
    return inverse.cast(DType.float32).to(steps.device)

RotaryEmbedding._compute_inv_freqs = frequencies
ARCHITECTURES = [replace(llama_arch)]
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("llama"), hidden_size=128, head_dim=32)


@pytest.fixture
def finding_of(verdict_of_port, model):
    def run(port, **more):
        settings = {"devices": "cpu", "compile": "never"}
        (finding,) = verdict_of_port(model=model, port=port, **settings | more).findings
        return finding

    return run


def test_a_wrong_table_is_followed_to_the_line_that_computes_it(finding_of, tmp_path):
    port = write_port(tmp_path / "my_port", OWN_ROPE)
    finding = finding_of(port, devices="gpu:0,1", encoding="bfloat16")
    assert (finding.cause, finding.status) == ("operation", "confirmed")
    assert finding.sites == [f"layers.{number}.self_attn" for number in range(3)]
    assert finding.source.line == line_of(port, "powers + 0.5")
    assert "the constant is 0 and not 0.5" in finding.fix


def test_one_of_two_lines_that_would_mend_a_table_is_only_suspected(finding_of, tmp_path):
    source = OWN_ROPE.replace(
        "inverse = 1.0 / (powers + 0.5)",
        "raised = powers + 0.25\n    inverse = 1.0 / (raised + 0.25)",
    )
    port = write_port(tmp_path / "my_port", source)
    finding = finding_of(port, devices="cpu")
    assert (finding.cause, finding.status) == ("operation", "suspected")
    assert "on another line mends it too" in finding.detail
    assert finding.source.line in (line_of(port, "powers + 0.25"), line_of(port, "raised + 0.25"))


def test_a_table_of_another_size_is_followed_to_its_range(finding_of, tmp_path):
    source = OWN_ROPE.replace("self.head_dim, 2,", "self.head_dim, 4,").replace(" + 0.5", "")
    port = write_port(tmp_path / "my_port", source)
    assert finding_of(port, devices="cpu").source.line == line_of(port, "ops.range")


def test_a_sum_along_another_axis_is_among_the_changes_that_mend(finding_of, tmp_path):
    body = """
        size = ops.sum(up * up, axis=0)
        share = up * up / size
        return self.down_proj(ops.silu(gate) * up * ops.sum(share, axis=-1))
    """
    port = write_mlp_port(tmp_path / "my_port", body)
    finding = finding_of(port, devices="cpu")  # it also agrees if the last product is left out
    assert any(f"line {line_of(port, 'axis=0')}," in told for told in finding.evidence)


def test_a_named_cause_gets_the_line_that_mends_it(finding_of, tmp_path):
    body = """
        active = ops.silu(gate)
        mixed = active + up
        return self.down_proj(mixed)
    """
    port = write_mlp_port(tmp_path / "my_port", body)
    finding = finding_of(port)
    assert (finding.cause, finding.source.line) == ("gating", line_of(port, "active + up"))
    assert "mul takes the place of add" in finding.evidence[0]


def test_a_value_that_is_computed_and_never_used_is_shown(finding_of, tmp_path):
    body = """
        active = ops.silu(gate)
        mixed = gate * up
        return self.down_proj(mixed)
    """
    port = write_mlp_port(tmp_path / "my_port", body)
    finding = finding_of(port)
    assert (finding.cause, finding.source.line) == ("activation", line_of(port, "ops.silu"))


def test_a_value_that_is_not_finite_has_the_line_that_first_makes_one(finding_of, tmp_path):
    body = """
        root = ops.sqrt(up)
        squared = root * root
        return self.down_proj(ops.silu(gate) * squared)
    """
    port = write_mlp_port(tmp_path / "my_port", body)
    finding = finding_of(port)
    assert (finding.cause, finding.source.line) == ("non_finite", line_of(port, "ops.sqrt"))


def test_a_fault_inside_a_loop_has_its_line(finding_of, tmp_path):
    body = """
        def turn(count, total):
            half = up * 0.5
            more = total * half
            return [count + 1, more]
        start = [ops.constant(0, DType.int32, up.device), up - up]
        _, total = ops.while_loop(start, lambda count, _: count < 2, turn)
        return self.down_proj(ops.silu(gate) * total)
    """
    port = write_mlp_port(tmp_path / "my_port", body)
    finding = finding_of(port, devices="cpu")
    assert finding.source.line == line_of(port, "total * half")


def test_a_loop_that_never_ends_is_named_with_its_line(verdict_of_port, model, tmp_path):
    body = """
        start = [ops.constant(0, DType.int32, up.device), up]
        _, same = ops.while_loop(start, lambda count, _: count < 2, lambda n, x: [n - 1, x])
        return self.down_proj(ops.silu(gate) * same)
    """
    port = write_mlp_port(tmp_path / "my_port", body)
    settings = {"devices": "cpu", "compile": "never"}
    verdict = verdict_of_port(model=model, port=port, **settings)
    assert verdict.verdict == "inconclusive"
    assert "has not ended after 20,000 turns" in verdict.summary
    assert f"line {line_of(port, 'while_loop')}" in verdict.summary


def test_an_op_that_cannot_take_its_operands_is_named_with_its_line(
    verdict_of_port, model, tmp_path
):
    body = """
        return self.down_proj(ops.silu(gate) * up * ops.sum(ops.top_k(up, 300, axis=0)[0], axis=0))
    """
    port = write_mlp_port(tmp_path / "my_port", body)
    settings = {"devices": "cpu", "compile": "never"}
    verdict = verdict_of_port(model=model, port=port, **settings)
    assert verdict.verdict == "inconclusive"
    assert f"line {line_of(port, 'ops.top_k')}" in verdict.summary


@pytest.mark.slow
def test_a_value_that_never_reaches_the_cache_is_shown(llama4_findings):
    _, (finding,) = llama4_findings("layers.store_v_cache_ragged = lambda *_: None")
    assert (finding.cause, finding.source.text[:3]) == ("non_finite", "x_v")
    assert any("KV cache" in line for line in finding.evidence)


@pytest.fixture
def llama4_findings(verdict_of_port, tmp_path):
    def run(source):
        source = "from max.graph import ops\n" + textwrap.dedent(source)
        port = write_port(
            tmp_path / "my_port",
            "from max.pipelines.architectures.llama4 import layers, llama4_arch\n"
            f"{source}\nARCHITECTURES = [llama4_arch]",
        )
        return port, verdict_of_port(port, **settings_of("llama4", tmp_path)).findings

    return run


@pytest.mark.slow
def test_a_gap_before_steps_that_both_sides_take_is_shown_where_it_begins(llama4_findings):
    source = """
        def route(self, x):
            scores, chosen = ops.top_k(self.gate_score(x), self.num_experts_per_token)
            return chosen, scores

        layers.Llama4TextMoEGate.__call__ = route
    """
    port, (finding,) = llama4_findings(source)
    assert (finding.status, finding.source.line) == ("confirmed", line_of(port, "ops.top_k"))
    assert "sigmoid; MAX does not" in finding.detail


@pytest.mark.slow
def test_a_missing_norm_with_no_weight_may_belong_before_the_rotation(llama4_findings):
    _, findings = llama4_findings("layers.l2_norm = lambda x, _: x")
    file, start = re.search(r"between (\S+), line (\d+)", findings[0].evidence[0]).groups()
    assert "self.qkv_proj(x)" in (LIBRARIES / file).read_text().splitlines()[int(start) - 1]


@pytest.mark.slow
def test_a_value_that_nothing_reads_comes_with_where_it_belongs(llama4_findings):
    source = """
        from max.nn.moe.stacked_moe import StackedMoE

        def unweighted(self, x):
            chosen, weights = self.gate(x)
            routing = self._prepare_routing(chosen)
            rows = ops.gather(x, routing.token_expert_order, axis=0)
            results = self._forward_bf16(rows, routing)
            return self._combine(x, results, routing.restore_token_order, weights)

        StackedMoE.__call__ = unweighted
    """
    port, (finding,) = llama4_findings(source)
    assert finding.source.line == line_of(port, "self.gate(x)")
    assert finding.evidence[1].startswith("What is missing belongs between")
    assert finding.evidence[1].endswith(f"line {line_of(port, '_combine')}.")


@pytest.mark.slow
def test_the_glue_is_not_confirmed_where_the_end_of_a_sublayer_is_a_guess(llama4_findings):
    source = """
        from max.nn.moe.stacked_moe import StackedMoE

        def unweighted(self, x):
            chosen, weights = self.gate(x)
            routing = self._prepare_routing(chosen)
            results = self._forward_bf16(ops.gather(x, routing.token_expert_order, axis=0), routing)
            return self._combine(x, results, routing.restore_token_order, weights)

        # No hook sees the mixture, so its shared expert seems to give its output.
        StackedMoE.__call__ = property(lambda self: lambda x: unweighted(self, x))
    """
    _, findings = llama4_findings(source)
    assert {finding.status for finding in findings} == {"suspected"}
    assert "is no single module" in findings[-1].detail
