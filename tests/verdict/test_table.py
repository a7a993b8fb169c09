"""From hand-built results of the stages to verdict.json, with no model."""

from dataclasses import replace
from pathlib import Path

import pytest

from maxparity.records.diagnosis import Diagnosis
from maxparity.records.evidence.checks import CheckFault, Isolated
from maxparity.records.evidence.coverage import Gap, Reach, Reported
from maxparity.records.evidence.decoding import FarFault, LongContext
from maxparity.records.evidence.embeddings import Embedding, WrongEmbedding
from maxparity.records.evidence.hypothesis import Hypothesis
from maxparity.records.evidence.server import Mismatch, Server
from maxparity.records.evidence.serving import ServingResult
from maxparity.records.evidence.unused_weights import OfWeights, WeightFault
from maxparity.records.kernels import CheckedKernel, Failure, Kernel, KernelsResult
from maxparity.records.long_context import Played, Span
from maxparity.records.plan import Baseline, Candidate, Environment, ModelFiles, Plan, Reference
from maxparity.records.results import (
    AgainstBaseline,
    Check,
    Comparison,
    Concern,
    Health,
    Local,
    MaxCheck,
    Preflight,
    Validation,
)
from maxparity.records.verdict import Source
from maxparity.report.junit import checks_as_tests, problem_of
from maxparity.report.privacy import Scrubber
from maxparity.report.words.verdict import verdict_of
from maxparity.verdict.decide import decide
from maxparity.verdict.run_results import Layers, RunResults
from maxparity.verdict.table import scope_of, table_of

MODEL = ModelFiles.model_construct(name="m", commit=None, path=Path("/models/m"), files={})
ENVIRONMENT = Environment(python=Path("/env/bin/python"), versions={}, sources={})
PLAN = Plan.model_construct(
    config={},
    reference=Reference.model_construct(model=MODEL, environment=ENVIRONMENT),
    candidate=Candidate.model_construct(backend="max", model=MODEL, environment=ENVIRONMENT),
    control=None,
    prompts=[],
    hardware={},
    out=Path("/runs/out"),
    store=Path("/runs/store"),
    compile="auto",
    untraced=None,
)
DECODED = ("teacher_forced", "incremental_decode", "large_batch", "long_context")
SITES = ["layers.0.mlp", "layers.1.self_attn"]
TAPS = [f"{site}:out" for site in SITES]


def differs(tap):
    return Reported(cause="unknown", what=CheckFault.FIRST_DIFFERENCE.of(tap=tap, error=1, limit=0))


def layers(*faulty, **changes):
    faults = [Local(tap=f"{site}:out", site=site, glue=False, state="fault") for site in faulty]
    found = [Hypothesis(tap=f.tap, sites=[f.site], claim=differs(f.tap)) for f in faults]
    comparison = Comparison(
        faults=faults,
        hidden_sites=[],
        equivalent_sites=[],
        sublayers=4,
        unmatched=[],
        covered=True,
        same_token_ids=True,
        unrepeatable_taps=[],
        logits=None,
        logits_within_noise=True,
        reached=[Reach(aspect="weights", state="passed", why=OfWeights.ALL_EXERCISED.of())],
    )
    diagnosis = Diagnosis(hypotheses=found) if found else None
    return Layers(Path(), comparison.model_copy(update=changes), [], [], [], diagnosis)


def serving(*topics, state="passed"):
    own = (ServingResult.of(topic, state, Gap.QUOTED.of(text="Seen.")) for topic in topics)
    return sum(own, ServingResult())


def kernels(evidence="kernel", **found):
    line = Source(file="my_port/moe.py", line=7)
    flags = {"is_special": True, "is_comparable": True}
    spelt = {"operands": []}
    kernel = Kernel(op="route", spelt=spelt, sites=["mlp"], source=line, evidence=evidence, **flags)
    return KernelsResult(checked=[CheckedKernel(kernel=kernel, **found)], has_run=True)


OFF = {"result": "differs", "failure": Failure(batch=((0, 2),), way="plain", error=1), "cases": 1}
SOUND = RunResults(
    plan=PLAN,
    entries={},
    manifests={},
    preflight=Preflight(module_api="max.nn", architecture="A"),
    health=Health(problems=[], notes=[]),
    validation=Validation(checks=[], suspect_sites=[]),
    probes=[],
    traced=layers(),
    running=None,
    stepped=serving(*DECODED, "tokenizer"),
    served=serving(*DECODED, "alone"),
    tokenizer=serving("tokenizer"),
    checks=[],
    baseline=None,
    isolated=None,
    own_decoding=None,
    trace_notes=[],
    kernels=kernels(result="agrees", cases=9),
)
STOPPED = {"stepped": None, "served": None}
UNKNOWN = [Concern(what="pool", taps=TAPS[:1], sites=SITES[:1])]
BAD_CONTROL = Validation(checks=[Check(name="a", passed=False, detail="b")], suspect_sites=[])
SCALE = Reported(cause="activation_scale", what=WeightFault.WRONG_ACTIVATION_SCALE.of(does="errs"))
WITH_A_BASELINE = PLAN.model_copy(update={"baseline": Baseline(name="old")})
ENCODER = PLAN.reference.model_copy(update={"model": MODEL.model_copy(update={"task": "encoder"})})
MISCOMPILED_POOLING = WrongEmbedding(
    cause="normalisation",
    topic="pooling",
    seen=Embedding.NOT_NORMALISED.of(texts=3),
    is_of_the_compiler=True,
)


def judged(**changes):
    run = replace(SOUND, **changes)
    return verdict_of(run, decide(scope_of(run), table_of(run)), "")


# The checks are given by the first letters of their states.
CASES = {
    "sound": ({}, "parity", "ppppp", None),
    "not compiled": (
        {"plan": PLAN.model_copy(update={"compile": "never"}), "served": None},
        *("inconclusive", "pspps", "skipped"),
    ),
    "a compile that cannot decide": (
        {"served": serving("teacher_forced", state="undecided")},
        *("inconclusive", "pssps", "error"),
    ),
    "a refused kernel": (
        {"kernels": kernels(result="refused", message="No."), "served": None},
        *("graph", "pspps", "failure"),
    ),
    "a wrong kernel": ({"kernels": kernels(**OFF), "served": None}, "graph", "pspps", "failure"),
    "a kernel that differs from an unconfirmed op": (
        {"kernels": kernels("stock", **OFF)},
        *("inconclusive", "ppppp", "error"),
    ),
    "kernels that ran out of time": (
        {"kernels": kernels(result="agrees", cases=3, is_cut_short=True)},
        *("inconclusive", "ppppp", "error"),
    ),
    "kernels that met no case": (
        {"kernels": kernels(result="compiles")},
        *("inconclusive", "ppppp", "error"),
    ),
    "an op that cannot be built alone": (
        {"kernels": kernels(result=None, message="No.")},
        *("inconclusive", "ppppp", "error"),
    ),
    "kernels that nothing checked": ({"kernels": None}, "inconclusive", "ppppp", "error"),
    "a compile that never came": ({"served": None}, "inconclusive", "pspps", "error"),
    "a traced fault": ({"traced": layers(*SITES), **STOPPED}, "graph", "fssps", "failure"),
    "a traced fault that the compile settles": (
        {"traced": layers(*SITES), "running": layers(overruled=TAPS)},
        *("parity", "spppp", None),
    ),
    "a traced fault that the compile cannot show": (
        {"traced": layers(*SITES), "running": layers(overruled=TAPS[:1])},
        *("graph", "fpppp", "failure"),
    ),
    "an unknown op": ({"traced": layers(unknown_ops=UNKNOWN)}, "inconclusive", "spppp", "error"),
    "an unknown op, compiled with taps": (
        {"traced": layers(unknown_ops=UNKNOWN), "running": layers()},
        *("parity", "spppp", None),
    ),
    "a noisy site": ({"traced": layers(noisy_sites=SITES)}, "inconclusive", "spppp", "error"),
    "a miscompiled pooling, after a noisy site": (
        {
            "plan": PLAN.model_copy(update={"reference": ENCODER}),
            "running": layers(noisy_sites=SITES),
            "served": ServingResult.failed(MISCOMPILED_POOLING),
        },
        *("graph", "pfpps", "failure"),
    ),
    "an unused weight": (
        {"traced": layers(wrong_weights=[Hypothesis(sites=["e"], claim=SCALE)])},
        *("graph", "fpppp", "failure"),
    ),
    "two results": ({"traced": layers(unrepeatable_taps=TAPS)}, "decode_state", "ppfpp", "failure"),
    "a check of MAX's": (
        {"checks": [MaxCheck(name="nan_check", fired=True, message="NaN")]},
        *("inconclusive", "psppp", "error"),
    ),
    "images": (
        {"preflight": Preflight(module_api="max.nn", architecture="A", aspects=["images"])},
        *("inconclusive", "ppppp", "error"),
    ),
    "a fault that the baseline shares": (
        {
            "plan": WITH_A_BASELINE,
            "baseline": AgainstBaseline(taps=[], suspects=[]),
            "traced": layers(*SITES),
            **STOPPED,
        },
        *("inconclusive", "fssps", "error"),
    ),
    "a broken reference": (
        {"health": Health(problems=["Bad."], notes=[])},
        *("reference_broken", "sssss", "error"),
    ),
    "a broken control": ({"validation": BAD_CONTROL}, "comparator_broken", "sssss", "error"),
    "a broken control, after a fault": (
        {"validation": BAD_CONTROL, "traced": layers(*SITES), **STOPPED},
        *("graph", "fssps", "failure"),
    ),
}


@pytest.mark.parametrize(("changes", "name", "checks", "problem"), CASES.values(), ids=CASES)
def test_the_verdict_its_checks_and_its_result_in_junit(changes, name, checks, problem):
    verdict = judged(**changes)
    states = "".join(state[0] for state in verdict.checked.values())
    assert (verdict.verdict, states, problem_of(verdict)) == (name, checks, problem)
    assert verdict.summary.startswith("The graph is right") == (problem == "skipped")


@pytest.mark.parametrize("changes", [case[0] for case in CASES.values()], ids=CASES)
def test_scrubbing_never_changes_a_verdict(changes, monkeypatch):
    def decided(verdict):
        coverage = [(row.aspect, row.state, row.waits_for) for row in verdict.coverage]
        findings = [(f.sites, f.cause, f.status) for f in verdict.findings]
        return verdict.verdict, verdict.checked, verdict.gates, coverage, findings

    plain = judged(**changes)
    words = [plain.verdict, "passed", "failed", "unreached", "layers", "compile", "suspected"]
    for at, word in enumerate([*words, "candidate", "reference", "unknown", *SITES]):
        monkeypatch.setenv(f"SECRET_{at}", word)
    hidden = Scrubber(PLAN).record(judged(**changes))
    assert hidden != plain
    assert (decided(hidden), problem_of(hidden)) == (decided(plain), problem_of(plain))


def test_a_compile_that_cannot_decide_is_an_error_of_its_own():
    verdict = judged(served=serving("teacher_forced", state="undecided"))
    errors = [test.name for test in checks_as_tests(verdict) if test.problem == "error"]
    assert {"coverage of compiled", "verdict"} <= set(errors)
    assert verdict.summary.startswith("Not reached: ")


def test_a_noisy_site_does_not_hide_a_far_fault():
    seen = LongContext.LEAVES_THE_REFERENCE.of(position=4096, sites=SITES)
    fault = FarFault(seen=seen, played=Played(span=Span(start=4094, stop=4097)), agrees_until=8)
    stepped = serving(*DECODED[:-1], "tokenizer") + ServingResult.failed(fault)
    verdict = judged(traced=layers(noisy_sites=SITES), stepped=stepped, served=None)
    (row,) = (row for row in verdict.coverage if row.aspect == "long_context")
    assert (verdict.verdict, row.state) == ("inconclusive", "failed")
    assert "position 4096" in row.detail


def test_with_no_traced_graph_a_fault_of_the_tokenizer_is_not_laid_at_the_server():
    seen = Server.OTHER_STOP_SET.of(ids=[1], expected=[2])
    fault = ServingResult.failed(Mismatch(cause="stop_tokens", topic="alone", seen=seen))
    untraced = {"traced": None, "stepped": None, "tokenizer": None, "running": layers()}
    verdict = judged(**untraced, served=serving(*DECODED) + fault)
    assert "the tokenizer differs from the reference: stop_tokens" in verdict.summary


def test_a_traced_fault_is_dropped_only_if_the_compiled_model_would_have_shown_it():
    verdict = judged(traced=layers(*SITES), running=layers(overruled=TAPS[:1]))
    assert [finding.sites for finding in verdict.findings] == [SITES[1:]]


def test_only_the_fault_whose_op_is_wrong_alone_is_laid_at_max():
    line = Source(file="max/nn/linear.py", line=7)
    isolated = Isolated(tap=TAPS[0], site=SITES[0], ops=3, op="matmul", source=line)
    verdict = judged(running=layers(*SITES, parted=TAPS), isolated=isolated, served=None)
    assert [(f.owner, f.source) for f in verdict.findings] == [("max", line), (None, None)]
    assert "one_op" in verdict.findings[0].evidence[-1]
