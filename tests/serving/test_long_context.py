"""Faults at far positions in a PyTorch candidate. tests/candidate has those of real MAX."""

import pytest

from support.models import save_model

pytestmark = pytest.mark.slow
LONG = {"max_position_embeddings": 16384, "num_hidden_layers": 2}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [2.0] * 8}
LLAMA4 = {"attention_chunk_size": 3000, "floor_scale": 5000, "no_rope_layer_interval": 2}
LLAMA4 |= {"num_local_experts": 2, "intermediate_size_mlp": 96}
MODELS = {
    "mistral": {"sliding_window": 3000},
    "phi3": {"original_max_position_embeddings": 4096, "rope_parameters": LONGROPE},
    "llama4_text": LLAMA4,
}
IN_16_BITS = """
stock = net.rotary_emb.forward
net.rotary_emb.forward = lambda x, position_ids: stock(x, position_ids.half().long())
"""
LAST_KEYS = """
def forget(module, args, kwargs):
    layer = kwargs["past_key_values"] and kwargs["past_key_values"].layers[1]
    if layer and "stock" not in vars(layer) and layer.get_seq_length() > 6000:
        layer.stock = layer.update
        layer.update = lambda *new: [rows[:, :, -6000:] for rows in layer.stock(*new)]
    mask = kwargs["attention_mask"]
    return args, kwargs | {"attention_mask": None if mask is None else mask[..., -6000:]}
net.layers[1].self_attn.register_forward_pre_hook(forget, with_kwargs=True)
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {
        kind: save_model(tmp_path_factory.mktemp(kind), kind, **LONG | settings)
        for kind, settings in MODELS.items()
    }


def reach_of(verdict):
    (row,) = (row for row in verdict.coverage if row.aspect == "long_context")
    return row


@pytest.mark.parametrize(
    ("kind", "patch", "site", "length"),
    [
        ("mistral", "model.config.sliding_window += 1", "layers.0.self_attn", 3002),
        ("mistral", IN_16_BITS, "layers.0.self_attn", 2050),
        ("phi3", LAST_KEYS, "layers.1.self_attn", 8194),
        (
            "phi3",
            'model.config.rope_parameters["long_factor"] = [1.0] * 8',
            "layers.0.self_attn",
            4098,
        ),
        ("llama4_text", "model.config.attention_chunk_size = 2**20", "layers.0.self_attn", 3002),
        (
            "llama4_text",
            "model.model.layers[1].self_attn.floor_scale = 2**20",
            "layers.1.self_attn",
            5002,
        ),
    ],
    ids=["window", "positions", "keys", "longrope", "chunk", "floor"],
)
def test_a_far_fault_is_in_the_graph_at_its_site(verdict_of, models, kind, patch, site, length):
    verdict = verdict_of(patch, model=models[kind], waive="decoding")
    (finding,) = verdict.findings
    assert (verdict.verdict, finding.cause) == ("graph", "long_context")
    assert (finding.sites[0], finding.shortest_prompt) == (site, length)
    assert reach_of(verdict).state == "failed"


def test_a_sound_candidate_is_followed_to_its_last_position(verdict_of, models):
    verdict = verdict_of(model=models["llama4_text"])
    assert verdict.verdict == "parity"
    assert "attention_chunk_size (3000)" in reach_of(verdict).detail
    assert "16384" in reach_of(verdict).detail


@pytest.mark.parametrize(
    ("changes", "state", "words"),
    [
        ({"max_args": {"max_length": 1100}, "waive": "decoding"}, "passed", "1100 that you set"),
        ({"waive": "long_context,decoding"}, "waived", ""),
    ],
)
def test_what_the_user_leaves_out_is_not_run(verdict_of, models, changes, state, words):
    verdict = verdict_of(IN_16_BITS, model=models["mistral"], **changes)
    assert (verdict.verdict, reach_of(verdict).state) == ("parity", state)
    assert words in reach_of(verdict).detail


def test_a_candidate_that_counts_its_own_positions_is_unreached_and_not_at_fault(
    verdict_of, models
):
    counts = """
        stock, done = net.rotary_emb.forward, [0]
        def forward(x, position_ids):
            start = done[0] if position_ids[0, 0] else 0
            done[0] = start + x.shape[1]
            return stock(x, torch.arange(start, done[0])[None])
        net.rotary_emb.forward = forward
    """
    verdict = verdict_of(counts, model=models["mistral"], waive="decoding")
    assert (verdict.verdict, verdict.findings) == ("inconclusive", [])
    assert reach_of(verdict).state == "unreached"
