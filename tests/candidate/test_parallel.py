"""Models that are split among pretend GPUs, or quantised, through every stage."""

import textwrap

import pytest

from benchmarks.sweep import seeded
from benchmarks.traced import settings_of
from maxparity.candidate.max_pipeline.pipeline import as_served
from maxparity.candidate.traced.tracing.pretend_gpus import pretending
from maxparity.pipeline.workflow.resources import memory_mb
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from support.gguf_file import write_gguf
from support.pipeline import route_of

TRACED = ("traced_graph", "decoding", "tokenizer")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("parallel")


@pytest.fixture
def check(verdict_of_port, folder, tmp_path):
    def run(row, port=None, **changes):
        settings = settings_of(row, folder) | changes
        if port:
            (home := tmp_path / "my_port").mkdir()
            (home / "__init__.py").write_text(textwrap.dedent(port))
            settings["custom_architectures"] = str(home)
        return verdict_of_port(**settings)

    return run


@pytest.mark.slow
@pytest.mark.parametrize("row", ["deepseek_v3+tp_ep", "llama+dp"])
def test_every_sublayer_of_a_stock_architecture_is_matched_and_right(check, row):
    verdict = check(row)
    assert [verdict.checked[name] for name in TRACED] == ["passed"] * 3, verdict.summary
    assert "11 of 11 sublayers" in verdict.summary
    (weights,) = (row for row in verdict.coverage if row.aspect == "weights")
    assert verdict.gates["check_graph"]
    assert "every expert" in weights.detail, "the audit alone has reached some"


@pytest.mark.slow
def test_four_bit_activations_are_judged_in_the_layers_and_in_decoding(check):
    verdict = check("llama+nvfp4+b200")
    assert [verdict.checked[name] for name in TRACED] == ["passed"] * 3, verdict.summary


@pytest.mark.slow
def test_a_fault_of_the_split_is_gone_on_one_device_and_any_other_remains(check):
    verdict = check(
        "qwen3+tp",
        """
        from max.nn import MLP
        from max.pipelines.architectures.qwen3 import qwen3_arch
        from max.pipelines.architectures.qwen3.layers.attention import Qwen3Attention

        ARCHITECTURES = [qwen3_arch]
        mlp, attend = MLP.__call__, Qwen3Attention.__call__

        class Lopsided(MLP):
            def __call__(self, x):
                return mlp(self, x) * (x.device.id - 1)

        class Loud(Qwen3Attention):
            def __call__(self, *args, **kwargs):
                return attend(self, *args, **kwargs) * 1.5

        MLP.__call__, Qwen3Attention.__call__ = Lopsided.__call__, Loud.__call__
        """,
        devices="gpu:2,3",
    )
    said = {site.split(".")[-1]: f for f in verdict.findings for site in f.sites}
    assert "Traced for one device it is gone" in said["mlp"].detail
    assert "layers.0-1.self_attn still differs" in said["self_attn"].detail
    assert (said["mlp"].option, said["self_attn"].option) == ("--devices=gpu:2", None)


@pytest.mark.slow
def test_a_gguf_file_is_judged_against_its_own_dequantised_weights(verdict_of_port, tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2}
    model = seeded(tmp_path / "model", "llama", True, **sizes)
    write_gguf(model, path := tmp_path / "model-q4_k.gguf")
    settings = {"model": str(model), "encoding": "q4_k", "max_args": {"weight_path": str(path)}}
    settings |= {"out": str(tmp_path / "out"), "store": str(tmp_path / "store"), "compile": "never"}
    verdict = verdict_of_port(**settings, check_text=False)
    assert [verdict.checked[name] for name in TRACED] == ["passed"] * 3, verdict.summary


@pytest.mark.parametrize(
    ("gpu", "options"), [("h100", []), ("mi300x", ["disable_vendor_blas_fallback"])]
)
def test_a_stepped_model_takes_the_servers_matmuls(folder, gpu, options):
    candidate = resolve(parse_config(settings_of(f"llama+{gpu}", folder))).candidate
    with pretending(candidate.target, candidate.devices):
        runtime, found = as_served(candidate)
    assert (runtime, list(found)) == ({"graph_capture": True, "overlap": True}, options)


def test_a_float32_checkpoint_takes_maxs_default_encoding_on_a_gpu(folder):
    plan = resolve(parse_config(settings_of("llama_float32_checkpoint", folder)))
    assert plan.candidate.encoding == "bfloat16"


@pytest.mark.parametrize(
    ("row", "stage", "gigabytes"),
    [
        ("llama", "dump_reference", (5, 25)),  # it stays mapped
        ("qwen3_moe", "dump_reference", (61, 85)),
        ("llama", "dump_max", (61, 85)),
    ],
)
def test_a_job_for_30_billion_parameters_asks_for_what_it_loads(folder, row, stage, gigabytes):
    plan = resolve(parse_config(settings_of(row, folder)))
    large = {"parameters": 30_500_000_000, "weight_bytes": 61_000_000_000, "layers": 48}
    model = plan.candidate.model
    model = model.model_copy(update={"sizes": model.sizes.model_copy(update=large)})
    sides = {
        s: getattr(plan, s).model_copy(update={"model": model}) for s in ("candidate", "reference")
    }
    assert (
        gigabytes[0]
        < memory_mb(plan.model_copy(update=sides), route_of(plan).protocol[stage], 1) / 1e3
        < gigabytes[1]
    )


NO_ALLREDUCE = """
from max.pipelines.architectures.qwen3 import qwen3_arch
from max.pipelines.architectures.qwen3.qwen3 import Qwen3TransformerBlock as Block

ARCHITECTURES = [qwen3_arch]
call = Block.__call__

def with_one_sum(self, *args, **kwargs):
    allreduce, sums = self.allreduce, iter(range(2))
    self.allreduce = lambda xs, signals: xs if next(sums) == {} else allreduce(xs, signals)
    return call(self, *args, **kwargs)

Block.__call__ = with_one_sum
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("left_out", "sublayer", "devices"), [(0, "self_attn", "gpu:0,1"), (1, "mlp", "gpu:2,3")]
)
def test_replicas_that_differ_are_one_finding_where_they_first_do(
    check, left_out, sublayer, devices
):
    (finding,) = check("qwen3+tp", NO_ALLREDUCE.format(left_out), devices=devices).findings
    assert (finding.sites, finding.cause, finding.status) == (
        ["layers.0"],
        "operation",
        "confirmed",
    )
    assert f"its own part of the output of layers.0.{sublayer}" in finding.detail
    assert "allreduce" in finding.fix


@pytest.mark.slow
def test_a_change_that_does_not_fit_leaves_the_search_for_a_line_going(check):
    (finding,) = check(
        "qwen3+tp",
        """
        from max.graph import ops
        from max.nn import MLP
        from max.pipelines.architectures.qwen3 import qwen3_arch

        ARCHITECTURES = [qwen3_arch]

        def added(self, x):
            active = ops.silu(self.gate_proj(x))
            mixed = active + self.up_proj(x)
            return self.down_proj(mixed)

        MLP.__call__ = added
        """,
    ).findings
    assert finding.source.text.startswith("mixed =")
