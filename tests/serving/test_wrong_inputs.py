"""Wrong inputs of real MAX graphs. Each model is traced once, and its batch code is exchanged."""

import runpy
from functools import partialmethod

import pytest
from max.pipelines.architectures.lfm2.model import ConvStateCache
from max.pipelines.kv_cache.config import KVCacheConfig

from benchmarks.serving_cases import SERVING_CASES
from maxparity.pipeline.stages.serving.model import inputs_of
from maxparity.records.plan import Port
from maxparity.report.words.findings import findings_of
from maxparity.serving.decoding.stepper import Stepper
from maxparity.serving.stepping import Stepping, explained, open_traced
from support.models import save_model
from support.pipeline import run_stages

pytestmark = pytest.mark.slow
CASES = {case.name: case for case in SERVING_CASES}


def serving_inputs(folder, store, model_type="llama", **config):
    model = save_model(folder / "model", model_type, num_hidden_layers=2, **config)
    settings = {"model": model, "out": folder / "out", "store": store, "devices": "cpu"}
    typed = {key: str(value) for key, value in settings.items()} | {"compile": "never"}
    route = run_stages(typed, until="step_reference")
    return inputs_of(route.job("check_decoding", folder, folder))


def findings(inputs, model, *conditions):
    result = Stepper(model, inputs.probes, inputs.expected("float32")).run(only=conditions)
    stepped = explained(inputs, model, Stepping(result, model.runtime, "float32"))
    return findings_of(stepped.result.hypotheses)


@pytest.fixture(scope="module")
def llama(tmp_path_factory, shared_store):
    return serving_inputs(tmp_path_factory.mktemp("llama"), shared_store)


@pytest.fixture(scope="class")
def model(llama):
    with open_traced(llama) as model:
        yield model


class TestBatchCode:
    @pytest.fixture
    def plant(self, model, monkeypatch, tmp_path):
        def run(*names):
            ports = [CASES[name].write(tmp_path / name) / "__init__.py" for name in names]
            classes = tuple(runpy.run_path(str(port))["Batching"] for port in ports)
            port = Port.model_construct(source=tmp_path, snapshot=tmp_path)
            monkeypatch.setattr(model.tracer.sources, "_port", port)
            batching = model._model._batch_processor
            monkeypatch.setattr(batching, "__class__", type("Planted", classes, {}))

        return run

    @pytest.mark.parametrize(
        ("name", "words"),
        [
            ("cache-length-short", "The cache lengths are 1 too low"),
            ("cache-length-stale", "still those of the pass before"),
            ("page-boundary", "The pages in the page table are wrong"),
            ("prompt-fed-again", "The row offsets are"),
            ("offsets-kept", "still those of the pass before"),
            ("left-by-last-request", "The token ids are wrong"),
            ("rows-split-evenly", "The row offsets are"),
            ("batch-rows-reversed", "belong to other requests of the batch"),
            ("prefix-hit-restarts", "The token ids are wrong"),
        ],
    )
    def test_the_input_is_named_proved_and_placed(self, llama, model, plant, name, words):
        plant(name)
        (finding,) = findings(llama, model, CASES[name].condition)
        assert CASES[name].is_right(finding), (finding.detail, finding.source)
        assert finding.status == "confirmed"
        assert words in finding.detail

    def test_one_fault_under_three_conditions_is_one_finding(self, llama, model, plant):
        plant("cache-length-counts-new")
        (finding,) = findings(llama, model, "incremental_decode", "chunked_prefill", "prefix_cache")
        assert CASES["cache-length-counts-new"].is_right(finding)
        assert finding.detail.startswith("The cache lengths are 1 too high")
        assert finding.used_at.file.startswith("max/nn/attention/")
        assert "also fails chunked prefill and prefix-cache hit" in finding.detail

    def test_two_faults_of_one_input_stay_two(self, llama, model, plant):
        plant("ragged-offsets", "chunk-restarts")
        ragged, chunked = findings(llama, model, "ragged_prefill", "chunked_prefill")
        assert ragged.source.file.endswith("ragged-offsets/__init__.py")
        assert chunked.source.file.endswith("chunk-restarts/__init__.py")

    def test_a_fault_that_no_input_mends_has_no_cause_and_no_line(self, llama, model, monkeypatch):
        """The cache loses a request's first token after each pass."""
        advance = model.advance

        def forgetful(handle, token):
            for _, memory in model.state.memories.values():
                memory.real[:, :, :, 0] = 0
            advance(handle, token)

        monkeypatch.setattr(model, "advance", forgetful)
        (finding,) = findings(llama, model, "incremental_decode", "chunked_prefill")
        assert (finding.cause, finding.status) == ("incremental_decode", "suspected")
        assert finding.source is None
        assert "No line is shown, because no input" in finding.detail


def test_a_cache_with_a_window_that_the_layers_lack_frees_a_page(llama, monkeypatch):
    windowed = partialmethod(KVCacheConfig.to_params, window_size=16)
    monkeypatch.setattr(KVCacheConfig, "to_params", windowed)
    with open_traced(llama) as model:
        (finding,) = findings(llama, model, "incremental_decode")
    assert (finding.cause, finding.status, finding.source) == ("freed_page", "confirmed", None)
    assert finding.detail.startswith("A freed page is read")


def test_recurrent_state_is_held_to_what_the_requests_tokens_leave(
    shared_store, tmp_path, monkeypatch
):
    layers = {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False}
    inputs = serving_inputs(tmp_path, shared_store, "lfm2", **layers)

    def claim_uncleared(cache, request):
        if request not in cache._request_to_slot:
            cache._request_to_slot[request] = min(cache._free)
            cache._free.remove(min(cache._free))

    with open_traced(inputs) as model:
        (lost,) = findings(inputs, model, "prefix_cache")
        monkeypatch.setattr(ConvStateCache, "claim", claim_uncleared)
        (left,) = findings(inputs, model, "previous_request")
    assert {(f.cause, f.status) for f in (lost, left)} == {("recurrent_state", "confirmed")}
    assert "turn prefix caching off" in lost.fix
    assert left.detail.startswith("A new request does not start from a recurrent state of zeros")
    assert left.source is None
