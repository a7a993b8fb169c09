"""The stage's protocol around a server, with a stand-in for `max serve`."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from maxparity.candidate.client import greedy_request
from maxparity.diagnose.rank import rank
from maxparity.errors import StageError
from maxparity.records.evidence.serving import ServingResult
from maxparity.records.results import Health
from maxparity.records.serving import Exchange, Runtime
from maxparity.report.words.findings import finding_of
from maxparity.report.words.serving import rows
from maxparity.serving import live_server
from maxparity.store.tables import read_result, write_result
from maxparity.verdict.serving_checks import reached_by_serving
from support.answers import PROBE, RIGHT

MODEL = SimpleNamespace(files=[], day=None)
CANDIDATE = SimpleNamespace(model=MODEL, max_args={}, arithmetic="float32", devices="cpu")
CONTROL = SimpleNamespace(model=MODEL)
BATCHED = Runtime(max_length=8, max_batch_size=4)


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """`fault` takes a request's mode and its server's model and options, and changes the answer."""

    def start(fault):
        @contextmanager
        def connected(plan, candidate, overrides, cancels_penalty):
            def ask(prompt, max_tokens, mode):
                logprobs = [-0.5, -0.1] if mode == "logprobs" else []
                answer = RIGHT | {"logprobs": logprobs} | (fault(mode, candidate, overrides) or {})
                return Exchange(probe=prompt.name, route="/v1/completions", mode=mode, **answer)

            yield SimpleNamespace(ask=ask, request=greedy_request)

        dump = SimpleNamespace(flips=False, logit_noise=lambda _, steps: [0.0] * steps)
        monkeypatch.setattr(live_server, "_connected", connected)
        monkeypatch.setattr(live_server, "ReferenceDump", lambda *_: dump)
        monkeypatch.setattr(live_server._Session, "sampling", lambda _: ServingResult())
        return SimpleNamespace(
            plan=SimpleNamespace(
                candidate=CANDIDATE, reference=CANDIDATE, serve_url=None, traces=False
            ),
            probes=[PROBE],
            server_probes=[PROBE],
            health=Health(problems=[], notes=[], stop_ids=[], declared_stop_ids=[]),
            reference_dump=None,
            folder=tmp_path,
            widened=tmp_path / "none",
            widened_control=tmp_path / "none",
            has_other_weights=lambda _: False,
        )

    return start


def states(result, aspect):
    return {row.state for row in reached_by_serving(None, result) if row.aspect == aspect}


@pytest.mark.parametrize(("control_fails", "owner"), [(False, "port"), (True, "max")])
def test_a_fault_gets_its_cure_and_its_owner(serve, tmp_path, control_fails, owner):
    def fault(mode, candidate, options):
        is_batched = mode == "concurrent" and "max_batch_size" not in options
        return is_batched and (candidate is CANDIDATE or control_fails) and {"token_ids": [1, 0]}

    inputs = serve(fault)
    result = live_server.check_completions(inputs, BATCHED)
    write_result(tmp_path, live_server.on_control(inputs, BATCHED, result, CONTROL, None))
    (conclusion,) = rank(read_result(tmp_path, ServingResult).hypotheses)
    found = finding_of(conclusion, "MAX")
    assert (found.cause, found.status, found.step) == ("generated_tokens", "suspected", 1)
    assert (found.condition, found.option, found.owner) == (
        "concurrent",
        "--max-batch-size=1",
        owner,
    )
    assert (result.verdict, states(result, "tokenizer")) == ("harness", {"passed"})


def test_a_wrong_answer_that_does_not_come_again_is_no_pass(serve):
    wrong = iter([{"text": "x"}])
    inputs = serve(lambda mode, *_: mode == "streamed" and next(wrong, None))
    result = live_server.check_completions(inputs, BATCHED)
    assert (result.verdict, "unreached" in states(result, "server")) == ("inconclusive", True)


def test_with_no_traced_graph_the_server_speaks_for_the_tokenizer(serve):
    result = live_server.check_completions(serve(lambda *_: {"prompt_ids": [0, 0]}), BATCHED)
    assert states(result, "tokenizer") == states(result, "server") == {"failed"}


@pytest.mark.parametrize(
    ("starts", "logprobs", "server"),
    [(True, "passed", {"passed"}), (False, "not run", {"passed", "unreached"})],
)
def test_a_second_server_gives_the_logprobs_that_overlap_refuses(serve, starts, logprobs, server):
    def fault(mode, _, options):
        if options and not starts:
            raise StageError("It ended.")
        return mode == "logprobs" and not options and {"error": "no", "status": 400}

    result = live_server.check_completions(serve(fault), Runtime(max_length=8, overlap=True))
    shown = {row.name: row.state for row in rows(None, result)}
    assert (shown["max serve, logprobs"], states(result, "server")) == (logprobs, server)
