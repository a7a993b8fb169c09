"""Faults of state in a PyTorch candidate. tests/candidate has those of real MAX."""

import pytest

pytestmark = pytest.mark.slow
POSITIONS = """
def shift(module, args, kwargs):
    at = kwargs["position_ids"]
    if {}:
        return args, {{"position_ids": at - at[0, 0]}}
net.rotary_emb.register_forward_pre_hook(shift, with_kwargs=True)
"""


@pytest.mark.parametrize(
    ("when", "condition", "shortest", "option"),
    [
        ("at.numel() == 1 and at[0, 0] == 128", "incremental_decode", 128, None),
        ("at.numel() == 1 and at[0, 0] > 500", "context_limit", 501, None),
        ("at.numel() > 1", "chunked_prefill", 7, "--no-enable-chunked-prefill"),
    ],
)
def test_a_failure_is_named_located_and_shrunk(verdict_of, when, condition, shortest, option):
    verdict = verdict_of(POSITIONS.format(when))
    (finding,) = verdict.findings
    assert (verdict.verdict, finding.condition) == ("decode_state", condition)
    assert (finding.sites, finding.option) == (["layers.0.self_attn"], option)
    assert finding.shortest_prompt == shortest
    assert finding.fix.startswith("Leave the layers alone")


def test_a_fault_that_only_many_steps_reach(verdict_of):
    verdict = verdict_of("""
        steps = [0]
        def tire(module, args, out):
            steps[0] = steps[0] + 1 if out.shape[1] == 1 else 0
            return out * (1.1 if steps[0] == 400 else 1)
        net.layers[1].mlp.register_forward_hook(tire)
    """)
    (finding,) = verdict.findings
    assert (verdict.verdict, finding.condition, finding.step) == (
        "decode_state",
        "long_decode",
        400,
    )
    assert finding.sites == ["layers.1.mlp"]


def test_state_left_by_a_request_is_not_blamed_on_the_graph(verdict_of):
    verdict = verdict_of("""
        left = [0]
        def leak(module, args, out):
            carried, left[0] = left[0], out[0, -1]
            return out + 0.1 * carried
        net.layers[1].mlp.register_forward_hook(leak)
    """)
    assert (verdict.verdict, verdict.findings[0].condition) == ("decode_state", "previous_request")


def test_a_fault_that_taps_hide_is_said_to(verdict_of):
    verdict = verdict_of("""
        norm = net.norm
        plain = norm.forward
        norm.forward = lambda x: plain(x) * (1 if norm._forward_hooks else 1.01)
    """)
    assert (verdict.verdict, verdict.findings[0].cause) == ("graph", "untapped_graph")
    assert "fusion or a kernel" in verdict.findings[0].detail


def test_a_fault_of_a_fresh_models_first_request_is_not_dropped(verdict_of):
    verdict = verdict_of("""
        norm, passes = net.norm, []
        plain = norm.forward
        def forward(x):
            passes.append(None)
            return plain(x) * (1.1 if len(passes) == 1 and not norm._forward_hooks else 1)
        norm.forward = forward
    """)
    assert (verdict.verdict, verdict.findings[0].condition) == ("decode_state", "previous_request")
