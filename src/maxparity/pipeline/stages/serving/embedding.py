"""What check_decoding and serve_check do for an encoder, which has nothing to decode."""

from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any, cast

from maxparity.candidate.interface import Encoder
from maxparity.candidate.opening import open_runner
from maxparity.candidate.options import batched
from maxparity.compare.match.sides import Sides
from maxparity.pipeline.job import Job
from maxparity.records.base import Arithmetic
from maxparity.records.coverage import Aspect, Reach
from maxparity.records.serving import ServingResult, Subcheck
from maxparity.records.verdict import Finding, VerdictName
from maxparity.serving import embeddings
from maxparity.serving.embeddings import Embeddings, Outcome
from maxparity.store.checkpoints.sentence_files import read_recipe

if TYPE_CHECKING:
    from maxparity.candidate.max_pipeline.tokenizer import PortTokenizer

_LONGEST, _NEARLY = "longest text", 32  # tokens by which a probe may fall short of it
_ASPECTS: dict[str, Aspect] = {
    _LONGEST: "long_context",
    embeddings.POOLING: "decoding",
    embeddings.MIXED_BATCH: "batches",
    embeddings.TOKENS: "tokenizer",
    embeddings.SERVER: "server",
}


def check_traced(job: Job) -> ServingResult:
    from maxparity.candidate.traced.runner import load_traced

    arithmetic = job.plan.candidate.arithmetic if job.comparison.rounding else "float32"
    with load_traced(job.plan.candidate, _batched(job), job.widened, is_verified=True) as model:
        outcomes = _run(job, cast(Encoder, model), arithmetic)
        if unknown := model.unknown_kinds:
            detail = f"The evaluator does not know {', '.join(unknown)}."
            subcheck = Subcheck(name=embeddings.POOLING, state="not run", detail=detail)
            outcomes = [Outcome(subcheck, [])]
        if "tokenizer" not in job.plan.waived:
            outcomes.append(_tokens(job, model.tokenizer))
    return _result(outcomes)


def check_running(job: Job) -> ServingResult:
    """What the traced graph got right and the compiled model does not is the compiler's."""
    with open_runner(job.runner, job.plan.candidate, _batched(job), job.widened) as model:
        result = _result(_run(job, cast(Encoder, model), job.plan.candidate.arithmetic))
    if job.plan.traces and result.subchecks[0].state == "failed":
        findings = [*map(_of_the_compiler, result.findings)]
        result = result.model_copy(update={"verdict": "graph", "findings": findings})
    return result


def _of_the_compiler(finding: Finding) -> Finding:
    detail = f"{finding.detail} The traced graph is right, so the fault arises as MAX compiles it."
    fix = "Report this to Modular with audit.zip. Until then, write the pooling with other ops."
    return finding.model_copy(update={"detail": detail, "fix": fix})


def check_server(job: Job, own: ServingResult | None) -> ServingResult:
    """Add the server's answers to what the running model showed, if it ran."""
    from maxparity.candidate.client import Client
    from maxparity.candidate.served.server import serving

    plan, result = job.plan, _result([])
    if "server" not in plan.waived:
        with ExitStack() as stack:
            server = serving(plan.candidate, {}, plan.serve_timeout)
            url = plan.serve_url or stack.enter_context(server)
            client = stack.enter_context(closing(Client(url, plan.candidate.model.name)))
            result = _result([_judge(job, plan.candidate.arithmetic).served(client.embed)])
    if not plan.traces:  # so only the server has used the tokenizer
        rows = [row.model_copy(update={"aspect": "tokenizer"}) for row in result.reached]
        result = result.model_copy(update={"reached": result.reached + rows})
    if own:
        changes: dict[str, Any] = {"subchecks": own.subchecks + result.subchecks}
        changes["reached"] = own.reached + result.reached
        result = (own if own.findings else result).model_copy(update=changes)
    return result


def _judge(job: Job, arithmetic: Arithmetic) -> Embeddings:
    recipe = read_recipe(job.plan.reference.model.path)
    return Embeddings(Sides(*job.dumps, arithmetic, job.plan.alignment), job.probes, recipe)


def _run(job: Job, runner: Encoder, arithmetic: Arithmetic) -> list[Outcome]:
    judge = _judge(job, arithmetic)
    alone = {probe.name: runner.embed([probe.ids])[0] for probe in judge.probes}
    outcomes = [judge.pooling(alone), _longest(job)]
    if "batches" not in job.plan.waived:
        outcomes.append(judge.mixed_batch(runner, alone))
    return outcomes


def _batched(job: Job) -> dict[str, Any]:
    return {"max_batch_size": batched(job.plan.candidate)["max_batch_size"]}


def _longest(job: Job) -> Outcome:
    """Every probe has been compared at each site by now."""
    model, reached = job.plan.reference.model, max(len(probe.ids) for probe in job.probes)
    asked = job.plan.candidate.max_args.get("max_length")
    limits = (read_recipe(model.path).most_tokens, asked, model.max_positions)
    most = min(map(int, filter(None, limits)), default=reached)
    detail = f"The longest probe has {reached} tokens, and a text may have {most}."
    if reached + _NEARLY >= most:
        return embeddings.outcome(_LONGEST, [], detail)
    detail += f" Set max_args={{max_length: {most}}}, or the most that you will serve."
    return Outcome(Subcheck(name=_LONGEST, state="not run", detail=detail), [])


def _tokens(job: Job, tokenizer: "PortTokenizer") -> Outcome:
    probes = [probe for probe in job.probes if probe.prompt.text]
    found = {probe.name: tokenizer.ids_or_error(probe.prompt.text or "") for probe in probes}
    return embeddings.token_ids(
        probes, found, read_recipe(job.plan.reference.model.path).most_tokens
    )


def _result(outcomes: list[Outcome]) -> ServingResult:
    states = {outcome.subcheck.name: outcome.subcheck.state for outcome in outcomes}
    verdict: VerdictName = "harness" if "failed" in states.values() else "parity"
    return ServingResult(
        subchecks=[outcome.subcheck for outcome in outcomes],
        verdict="decode_state" if states.get(embeddings.MIXED_BATCH) == "failed" else verdict,
        findings=[finding for outcome in outcomes for finding in outcome.findings],
        notes=[],
        reached=[_reach(outcome.subcheck) for outcome in outcomes],
    )


def _reach(subcheck: Subcheck) -> Reach:
    aspect, detail = _ASPECTS[subcheck.name], subcheck.detail
    if subcheck.state == "failed":
        return Reach(aspect=aspect, state="failed", detail=detail)
    # A candidate that takes one request at a time has no batch to get wrong.
    is_whole = subcheck.state == "passed" or subcheck.name == embeddings.MIXED_BATCH
    return Reach(aspect=aspect, state="passed" if is_whole else "unreached", detail=detail)
