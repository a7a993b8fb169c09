"""Real MAX ports, judged from their traced graphs. Nothing here compiles."""

import shutil
from functools import partial

import pyarrow.parquet as pq
import pytest

from benchmarks.serving_cases import SERVING_CASES
from maxparity.api import open_run
from support.checkout import ROOT, snakemake
from support.models import save_model
from support.pipeline import run_stages, write_reports
from support.ports import SINKS, line_of, write_adapter_port, write_mlp_port, write_port

pytestmark = pytest.mark.slow
RIGHT = "return self.down_proj(ops.silu(gate) * up)"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("llama"), hidden_size=128, head_dim=32)


@pytest.fixture
def config(model, shared_store, tmp_path):
    """A float32 checkpoint, served in bfloat16."""
    return {"model": model, "encoding": "bfloat16", "out": tmp_path / "out", "store": shared_store}


@pytest.fixture
def judge(verdict_of_port, config):
    return partial(verdict_of_port, **config)


def test_a_right_graph_on_two_pretend_gpus_passes_the_gate_and_is_not_parity(checkout, config):
    outcome = snakemake(checkout, "check_graph", devices="gpu:0,1", **config)
    verdict = outcome.verdict
    assert (outcome.status, verdict["verdict"], outcome.causes) == (0, "inconclusive", [])
    assert verdict["summary"].startswith("The graph is right")
    assert list(verdict["checked"].values()) == ["passed", "skipped", "passed", "passed", "skipped"]
    assert {"compiled_graph", "server"} < {gap["check"] for gap in verdict["not_checked"]}
    assert any("2 pretend H100s" in note for note in verdict["notes"])
    assert snakemake(checkout, "check", devices="gpu:0,1", **config).status == 1
    run = open_run(outcome.out)
    assert run.runner == "traced"
    assert run.tensor("candidate", "layers.1.mlp:out").shape[1] == 128
    ops = pq.read_table(run.entry("dump_max") / "graph.parquet").to_pylist()
    assert any(op["kind"] == "distributed.allreduce.sum" for op in ops)
    assert any(op["module"].startswith("layers.2.mlp") for op in ops)


def test_a_fault_of_1e_4_in_bfloat16_fails_the_gate(checkout, config, tmp_path):
    port = write_mlp_port(tmp_path / "my_port", f"{RIGHT} * 1.0001")
    outcome = snakemake(checkout, "check_graph", custom_architectures=port, **config)
    assert (outcome.status, outcome.verdict["verdict"]) == (1, "graph")
    assert [site[:12] for site in outcome.sites] == ["layers.1.mlp"]
    assert outcome.verdict["findings"][0]["source"]["file"] == "my_port/__init__.py"
    assert "check_decoding" not in outcome.started


def test_a_cause_is_shown_with_the_line_of_its_op(config, tmp_path):
    body = """
        active = ops.gelu(gate)
        return self.down_proj(active * up)
    """
    port = write_mlp_port(tmp_path / "my_port", body)
    settings = config | {"custom_architectures": port}
    verdict, terminal = write_reports(run_stages({k: str(v) for k, v in settings.items()}))
    (finding,), line = verdict.findings, line_of(port, "ops.gelu")
    assert (finding.cause, finding.status) == ("activation", "confirmed")
    assert (finding.source.file, finding.source.line) == ("my_port/__init__.py", line)
    assert finding.source.stack[0].file.startswith("max/")
    assert verdict.checked["tokenizer"] == "passed"
    pages = [(config["out"] / name).read_text() for name in ("report.html", "report.md")]
    for text in (terminal, *pages):
        assert f"line {line}" in text
        assert "active = ops.gelu(gate)" in text


def test_a_fault_of_rounding_alone_shows_as_declared(judge, tmp_path):
    port = write_mlp_port(tmp_path / "my_port", f"up = (up + 256.0) - 256.0\n{RIGHT}")
    (finding,) = judge(port).findings
    assert finding.sites[0].startswith("layers.1.mlp")
    assert any("only in the declared types" in line for line in finding.evidence)


def test_an_unknown_op_is_never_guessed_and_hides_no_fault_elsewhere(judge, tmp_path):
    body = f"""
        image = up.reshape([1, -1, 96, 1])
        up = ops.max_pool2d(image, (1, 1)).reshape([-1, 96]).rebind(up.shape)
        {RIGHT}
    """
    verdict = judge(write_mlp_port(tmp_path / "my_port", body))
    assert (verdict.verdict, verdict.findings) == ("inconclusive", [])
    assert (verdict.checked["traced_graph"], verdict.checked["decoding"]) == ("skipped", "skipped")
    assert "max_pool" in verdict.summary
    scaled = """
        class Model(Model):
            def _single_device_spec(self, config):
                spec = super()._single_device_spec(config)
                spec.module.layers[2].self_attn.scale = 0.3
                return spec
        ARCHITECTURES = [replace(llama_arch, pipeline_model=Model)]
    """
    port = write_mlp_port(tmp_path / "my_port", body, scaled)
    (finding,) = judge(port).findings
    assert (finding.sites, finding.cause) == (["layers.2.self_attn"], "attention_scale")


def test_a_finding_beside_an_op_that_was_only_read_is_at_most_suspected(judge, tmp_path):
    body = """
        one = ops.constant(np.ones(96, np.float32), DType.float32, up.device).cast(up.dtype)
        normed = ops.group_norm(up.reshape([-1, 96, 1]), one * 0, one, 4, 1e-5)
        return self.down_proj(ops.gelu(gate) * up * normed.reshape([-1, 96]).rebind(up.shape))
    """
    (finding,) = judge(write_mlp_port(tmp_path / "my_port", body)).findings
    assert (finding.cause, finding.status) == ("activation", "suspected")
    assert "group_norm" in finding.detail


def test_a_read_of_a_page_that_nothing_wrote_is_decode_state(judge, tmp_path):
    source = """
        class Batching(llama_arch.batching):
            def prepare_initial_token_inputs(self, replica_batches, kv_cache_inputs=None, **rest):
                if replica_batches[0][0].tokens.generated_length:
                    kv_cache_inputs[0].cache_lengths.to_numpy()[:] += 1
                prepare = super().prepare_initial_token_inputs
                return prepare(replica_batches, kv_cache_inputs, **rest)

        ARCHITECTURES = [replace(llama_arch, batching=Batching)]
    """
    port = write_port(tmp_path / "my_port", source)
    verdict = judge(port, search_seconds=60)
    (finding,) = verdict.findings
    assert (verdict.verdict, finding.condition) == ("decode_state", "incremental_decode")
    assert (finding.cause, finding.status) == ("cache_lengths", "confirmed")
    assert "-            kv_cache_inputs[0].cache_lengths.to_numpy()[:] += 1" in finding.patch
    assert (finding.sites, finding.owner) == (["layers.0.self_attn"], "port")
    assert "off by inf" in finding.detail
    assert finding.source.line == line_of(port, "+= 1")
    assert (verdict.checked["traced_graph"], verdict.checked["decoding"]) == ("passed", "failed")


def test_a_buffer_that_nothing_wrote_is_not_read_as_zeros(judge, tmp_path):
    body = f"""
        fresh = Buffer(DType.float32, [96])
        assert isinstance(fresh, Buffer) and not Buffer.zeros([2], DType.float32).to_numpy().any()
        up = up + ops.constant(fresh.to_numpy(), DType.float32, up.device).cast(up.dtype)
        {RIGHT}
    """
    port = write_mlp_port(tmp_path / "my_port", body, "from max.driver import Buffer")
    (finding,) = judge(port).findings
    assert finding.sites[0].startswith("layers.1.mlp")
    assert finding.cause == "non_finite"


def test_the_cpu_kernels_fault_with_sinks_is_named(judge, tmp_path):
    verdict = judge(write_port(tmp_path / "my_port", SINKS), devices="cpu", encoding="float32")
    assert verdict.findings[0].sites[0] == "layers.0.self_attn"
    assert any("once for every 128 keys" in line for line in verdict.findings[0].evidence)


def test_a_wrong_template_is_found_with_no_server_and_no_compile(judge, tmp_path):
    case = next(case for case in SERVING_CASES if case.name == "no-generation-prompt")
    verdict = judge(case.write(tmp_path / "my_port"), devices="cpu", encoding="float32")
    (finding,) = verdict.findings
    assert (verdict.verdict, finding.cause, finding.owner) == ("harness", "prompt_tokens", "port")
    assert (verdict.checked["tokenizer"], verdict.checked["compiled_graph"]) == (
        "failed",
        "skipped",
    )


def test_a_sampling_setting_that_the_port_drops_is_found_with_no_server(judge, tmp_path):
    case = next(case for case in SERVING_CASES if case.name == "top-p-dropped")
    verdict = judge(case.write(tmp_path / "my_port"), devices="cpu", encoding="float32")
    (finding,) = verdict.findings
    assert (verdict.verdict, finding.cause, finding.owner) == ("harness", "sampling", "port")
    assert "top_p=1.0 for 0.85" in finding.detail


def test_an_architecture_that_needs_a_gpu_gets_a_pretend_one(config, tmp_path):
    model = save_model(tmp_path / "qwen3", "qwen3", hidden_size=128, head_dim=32)
    settings = {"model": str(model), "out": str(config["out"]), "store": str(config["store"])}
    candidate = run_stages(settings, until="preflight").plan.candidate
    assert (candidate.devices, candidate.is_pretend) == ("gpu", True)


def test_rows_that_no_probe_uses_are_audited_and_get_the_adapters_line(judge, tmp_path):
    port = write_adapter_port(tmp_path / "my_port", 'w["embed_tokens.weight"][191:194] = 0')
    (finding,) = judge(port, encoding="float32").findings
    assert (finding.sites, finding.cause) == (["embed_tokens"], "weight_missing")
    assert finding.source.file == "my_port/__init__.py"


@pytest.fixture
def edited_gpt2(judge, tmp_path):
    def run(old, new, file="layers.py"):
        path = shutil.copytree(ROOT / "examples/gpt2", tmp_path / "my_gpt2") / file
        path.write_text(path.read_text().replace(old, new))
        model = save_model(tmp_path / "gpt2", "gpt2")
        return judge(path.parent, model=model, encoding="float32").findings

    return run


def test_a_weight_under_the_ports_own_name_gets_the_line_that_reads_it(edited_gpt2):
    (finding,) = edited_gpt2('(".attn.bias", ', '("attn.bias", ', "adapter.py")
    assert (finding.cause, finding.status) == ("bias_dropped", "confirmed")
    assert "self.fused(" in finding.source.text


def test_a_wrong_value_in_the_cache_is_one_finding_for_every_layer_and_unconfirmed(edited_gpt2):
    (finding,) = edited_gpt2("store_v_cache_ragged(cache, v,", "store_v_cache_ragged(cache, k,")
    assert finding.sites == ["h.0.attn", "h.1.attn", "h.2.attn"]
    assert (finding.cause, finding.status) == ("operation", "suspected")
    assert "takes another of its values" in finding.detail
    assert "matmul(attn_weights, value)" in finding.reference_source.text


def test_a_module_that_is_never_called_is_the_site_and_the_next_is_not(edited_gpt2):
    (finding,) = edited_gpt2("self.last_norm, self.unembed", "lambda h: h, self.unembed")
    assert finding.sites == ["ln_f"]
    assert "last_norm.bias, which no op of the site reads" in finding.detail


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        (
            ("x + attend(self.before_mixing(x))", "self.before_feeding(x + self.feed(x))"),
            "norm_position",
        ),
        (
            ("x + self.feed(self.before_feeding(x))", "x + attend(self.before_mixing(x))"),
            "residual_wiring",
        ),
    ],
)
def test_modules_with_their_own_names_are_matched_in_any_order(edited_gpt2, block, cause):
    right = "x = x + self.mixer(self.before_mixing(x), cache, offsets)"
    wrong = "attend = lambda h: self.mixer(h, cache, offsets); x = {}; return {}".format(*block)
    (finding,) = edited_gpt2(right, wrong)
    assert (finding.sites, finding.cause) == (["h.0", "h.1", "h.2"], cause)
    assert finding.status == "confirmed"
