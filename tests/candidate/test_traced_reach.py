"""Long contexts, large batches and long decodes of real MAX ports. Nothing here compiles."""

from functools import partial

import pytest

from benchmarks.serving_cases import SERVING_CASES
from support.models import save_model
from support.pipeline import run_stages
from support.ports import write_port

pytestmark = pytest.mark.slow
SIZES = {"hidden_size": 128, "head_dim": 32, "num_hidden_layers": 2}
TABLE = """
from max.dtype import DType
from max.graph import DeviceRef, ops
from max.nn.rotary_embedding import RotaryEmbedding

def table(self):
    at = ops.range(0, self.max_seq_len, device=DeviceRef.CPU(), dtype=DType.float32)
    angles = ops.outer({}, self._compute_inv_freqs())
    return ops.stack([ops.cos(angles), ops.sin(angles)], axis=-1)

RotaryEmbedding.freqs_cis_base = table
ARCHITECTURES = [replace(llama_arch)]
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("llama"), max_position_embeddings=131072, **SIZES)


@pytest.fixture
def judge(verdict_of_port, model):
    return partial(verdict_of_port, model=model, compile="never", devices="cpu")


def planted(name, folder):
    return next(case for case in SERVING_CASES if case.name == name).write(folder / "my_port")


def states(verdict):
    return {row.aspect: row.state for row in verdict.coverage}


def test_a_sound_port_on_two_gpus_is_reached_at_128k(judge):
    verdict = judge(devices="gpu:0,1", encoding="bfloat16")
    rows = {row.aspect: row for row in verdict.coverage}
    assert {rows[aspect].state for aspect in ("long_context", "batches", "decoding")} == {"passed"}
    assert "131072" in rows["long_context"].detail
    assert "17, 33" in rows["batches"].detail


@pytest.mark.parametrize(
    ("positions", "length", "changes"),
    [
        ("at[: min(100_000, self.max_seq_len)]", 131071, {}),
        ("at % 65536", 65538, {}),
        (
            "at.cast(DType.float16).cast(DType.float32)",
            2050,
            {"devices": "gpu", "encoding": "bfloat16"},
        ),
    ],
    ids=["too short", "wraps", "16 bits"],
)
def test_a_wrong_rotary_table_is_a_fault_of_the_graph(judge, tmp_path, positions, length, changes):
    port = write_port(tmp_path / "my_port", TABLE.format(positions))
    verdict = judge(port, waive="decoding,batches", **changes)
    (finding,) = verdict.findings
    assert (verdict.verdict, finding.cause) == ("graph", "long_context")
    assert (finding.sites[0], finding.shortest_prompt) == ("layers.0.self_attn", length)


def test_maxs_mistral_ignores_a_window_that_no_probe_passes(judge, tmp_path):
    window = {"sliding_window": 4096, "max_position_embeddings": 32768, "dtype": "bfloat16"}
    model = save_model(tmp_path / "mistral", "mistral", **window | SIZES)
    verdict = judge(model=str(model), devices="gpu", waive="decoding,batches")
    (finding,) = verdict.findings
    assert (verdict.verdict, finding.sites[0]) == ("graph", "layers.0.self_attn")
    assert finding.source.file.endswith("mistral/mistral.py")


def test_longrope_builds_under_default_settings(shared_store, tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 16, "long_factor": [2.0] * 16}
    lengths = {"max_position_embeddings": 131072, "original_max_position_embeddings": 4096}
    model = save_model(tmp_path / "phi3", "phi3", rope_parameters=rope, **lengths | SIZES)
    settings = {"model": str(model), "out": str(tmp_path / "out"), "store": str(shared_store)}
    plan = run_stages(settings | {"compile": "never"}, until="preflight").plan
    assert plan.traces
    assert 2 * plan.candidate.max_length > 4096


@pytest.mark.parametrize(
    ("name", "words"), [("far-lengths-wrap", "cache length"), ("far-pages-repeat", "page table")]
)
def test_wrong_inputs_at_far_positions_are_a_fault_of_state(judge, tmp_path, name, words):
    verdict = judge(planted(name, tmp_path), waive="decoding,batches")
    (finding,) = verdict.findings
    assert (verdict.verdict, finding.cause) == ("decode_state", "long_context")
    assert words in finding.detail


def test_a_fault_of_large_batches_says_from_which_size_it_shows(judge, tmp_path):
    port = planted("large-batch", tmp_path)
    verdict = judge(port, waive="long_context")
    (finding,) = verdict.findings
    assert (verdict.verdict, finding.condition) == ("decode_state", "large_batch")
    assert "from a batch of 21 requests" in finding.detail
    assert states(verdict)["batches"] == "failed"


def test_a_late_step_shows_in_the_first_block(judge, tmp_path):
    name = next(case.name for case in SERVING_CASES if case.condition == "long_decode")
    verdict = judge(planted(name, tmp_path), waive="long_context,batches")
    (finding,) = verdict.findings
    assert (verdict.verdict, finding.condition, finding.step) == (
        "decode_state",
        "long_decode",
        512,
    )
