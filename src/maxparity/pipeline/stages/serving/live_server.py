"""Checks a real server, then tries the options and the control that attribute its faults."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from maxparity.candidate.options import ONE_DEVICE, STEPPED
from maxparity.compare.match.sides import ReferenceDump
from maxparity.compare.measure.sightings import Reroute
from maxparity.errors import StageError
from maxparity.pipeline import control
from maxparity.pipeline.job import Job
from maxparity.pipeline.stages.serving.expected import Rerouter
from maxparity.pipeline.stages.serving.tokenizer import require_same_day
from maxparity.records.plan import Candidate
from maxparity.records.probes import Probe
from maxparity.records.serving import Mismatch, Mode, OptionTried, Runtime, Served
from maxparity.serving.server.harness import IN_THE_TOKENIZER, unreached, with_reach
from maxparity.store.checkpoints.models import generation_config
from maxparity.store.layout import EXCHANGES
from maxparity.store.tables import write_records

if TYPE_CHECKING:
    from maxparity.serving.server.sampling import Complete
    from maxparity.serving.server.server_check import ServerCheck


def check_server(job: Job, runtime: Runtime) -> Served:
    from maxparity.serving.server.server_check import with_stop_set

    plan, health = job.plan, job.health
    # The overlap scheduler refuses logprobs, so a second server without it gives them.
    starts_again = runtime.overlap and not plan.serve_url
    with _checking(job, runtime, {}) as check:
        served = check.run()
        if not served.mismatches:
            served += check.further["sampled"]()
        if not (served.mismatches or starts_again):
            served += check.further["echo"]()
    exchanges = check.exchanges
    is_withheld = runtime.has_logprobs and not any(exchange.logprobs for exchange in exchanges)
    if plan.serve_url and is_withheld and not runtime.overlap:
        reason = "The server gives none, though the port computes them. Serve it so that it does."
        served += unreached("logprobs", reason)
    if starts_again:
        try:
            with _checking(job, runtime, STEPPED) as check:
                served = check.instead("logprobs", served)
                exchanges += check.exchanges
                if not served.mismatches:
                    served += check.further["echo"]()
        except StageError as error:
            reason = f"The server does not start without the overlap scheduler. {error}"
            served += unreached("logprobs", reason)
    write_records(job.folder / EXCHANGES, exchanges)
    mismatches = served.mismatches
    require_same_day(job, mismatches)
    if not plan.serve_url:
        mismatches = _try_options(job, runtime, mismatches)
        mismatches = with_stop_set(mismatches, runtime.stop_ids, health, job.server_probes)
    if control.is_stock(job):
        mismatches = [mismatch.model_copy(update=control.STOCK) for mismatch in mismatches]
    served = served.model_copy(update={"mismatches": mismatches})
    if not plan.traces:  # so only the server has used the tokenizer
        own = [c for c in mismatches if c.cause in IN_THE_TOKENIZER and c.mode == "alone"]
        alone = Served(subchecks=served.subchecks[:1], mismatches=own, notes=[])
        rows = with_reach("tokenizer", alone, health.template_gaps).reached
        served += Served(subchecks=[], mismatches=[], notes=[], reached=rows)
    return with_reach("server", served)


def _owes_logprobs(job: Job, runtime: Runtime, overrides: Mapping[str, Any]) -> bool:
    """Say whether MAX has no reason to refuse them. Another's server may have any options."""
    options = job.plan.candidate.max_args
    overlaps = overrides.get("enable_overlap_scheduler", runtime.overlap)
    speculates = any("speculative" in key or "draft" in key for key in options)
    return runtime.has_logprobs and not (overlaps or speculates or job.plan.serve_url)


def suits_control(job: Job, stock: Candidate, mismatch: Mismatch) -> bool:
    """Only greedy answers are known for a control with other weights."""
    is_same = stock.model.files == job.plan.reference.model.files
    is_greedy = mismatch.mode not in ("sampled", "echo")
    return bool(mismatch.probe) and mismatch.repeats and (is_same or is_greedy)


def make_control_probes(job: Job, stock: Candidate) -> list[Probe]:
    """The control continues the run's prompts in its own way."""
    from maxparity.reference.load.devices import torch_device
    from maxparity.reference.load.model import load, load_tokenizer
    from maxparity.reference.probe.probing import optional_probes

    device = torch_device(job.plan.reference.devices)
    model = load(stock.model, job.plan.reference.attention, "float32").to(device)
    prompts = [probe.prompt for probe in job.server_probes]
    return optional_probes(model, load_tokenizer(stock.model), prompts, stock.max_length, device)


def serve_control(
    job: Job, runtime: Runtime, served: Served, stock: Candidate, probes: list[Probe] | None
) -> Served:
    """A control with other weights has `probes` of its own."""
    changes: dict[str, dict[str, object]] = {}
    try:
        with _checking(job, runtime, {}, stock, probes) as check:
            for mismatch in (c for c in served.mismatches if suits_control(job, stock, c)):
                changes[mismatch.cause] = control.outcome(fails=check.shows(mismatch))
    except StageError as error:
        detail = f"The stock control could not be tried: {error}"
        changes = {mismatch.cause: {"control_detail": detail} for mismatch in served.mismatches}
    mismatches = [c.model_copy(update=changes.get(c.cause)) for c in served.mismatches]
    return served.model_copy(update={"mismatches": mismatches})


@contextmanager
def _checking(
    job: Job,
    runtime: Runtime,
    overrides: Mapping[str, Any],
    stock: Candidate | None = None,
    own_probes: list[Probe] | None = None,
) -> Iterator["ServerCheck"]:
    """Serve the candidate, or else the `stock` control."""
    from maxparity.candidate.client import Client
    from maxparity.candidate.served.server import serving
    from maxparity.serving.server.server_check import ServerCheck

    plan = job.plan
    reference = ReferenceDump(job.inputs["reference"], plan.candidate.arithmetic)
    noise = {
        probe.name: reference.logit_noise(probe.name, len(probe.continuation))
        for probe in job.probes
    }
    probes = job.server_probes
    penalised = job.health.declares_penalty
    candidate = _as_loaded(plan.candidate, job.widened)
    if stock:
        candidate = _as_loaded(stock, job.widened_control)
        if candidate.model.files == plan.candidate.model.files:
            candidate = _as_loaded(candidate, job.widened)
    if own_probes is not None:
        probes, penalised = own_probes, True
        noise = {"": max(noise.values())}
    with ExitStack() as stack:
        url = plan.serve_url or stack.enter_context(
            serving(candidate, overrides, plan.serve_timeout)
        )
        client = stack.enter_context(closing(Client(url, candidate.model.name, penalised)))
        reroute = Rerouter(job) if reference.flips and not stock else None
        check = ServerCheck(client, probes, noise, reroute)
        check.owes_logprobs = _owes_logprobs(job, runtime, overrides)
        check.further = _further(job, runtime, client.complete, reference, reroute, check.rerouted)
        yield check


def _further(
    job: Job,
    runtime: Runtime,
    complete: "Complete",
    reference: ReferenceDump,
    reroute: Reroute | None,
    rerouted: set[str],
) -> dict[Mode, Callable[[], Served]]:
    from maxparity.serving.server import echo
    from maxparity.serving.server.rows import rows_of
    from maxparity.serving.server.sampling import SamplingCheck

    plan, rows = job.plan, partial(rows_of, reference, job.probes)
    may_ignore = {
        "penalties": bool(plan.serve_url) or not runtime.penalties,
        "min_p": bool(plan.serve_url) or plan.candidate.devices == "cpu",
    }

    def sample() -> Served:
        check = SamplingCheck(complete, rows(), {k for k, v in may_ignore.items() if v}, rerouted)
        return check.run(generation_config(plan.candidate.model))

    def with_echo() -> Served:
        if not plan.candidate.max_args.get("enable_echo"):  # the request would end the server
            return Served(subchecks=[echo.NOT_SERVED], mismatches=[], notes=[])
        if plan.serve_url and runtime.overlap:
            reason = "The overlap scheduler gives no logprobs. Turn it off, or remove enable_echo."
            return unreached(echo.TITLE, reason)
        return echo.check_echo(complete, rows(), reroute)

    return {"sampled": sample, "echo": with_echo}


def _as_loaded(candidate: Candidate, widened: Path) -> Candidate:
    copy = candidate.model.model_copy(update={"path": widened})
    return candidate.model_copy(update={"model": copy}) if widened.exists() else candidate


def _try_options(job: Job, runtime: Runtime, mismatches: list[Mismatch]) -> list[Mismatch]:
    """Each trial restarts the server, so all flags that need no compile go together first."""
    offered: list[tuple[bool, str, dict[str, Any]]] = [
        (runtime.max_batch_size > 1, "--max-batch-size=1", {"max_batch_size": 1}),
        (runtime.prefix_caching, "--no-enable-prefix-caching", {"enable_prefix_caching": False}),
        (runtime.chunked_prefill, "--no-enable-chunked-prefill", {"enable_chunked_prefill": False}),
        (runtime.graph_capture, "--no-device-graph-capture", {"device_graph_capture": False}),
        (runtime.overlap, "--no-enable-overlap-scheduler --no-device-graph-capture", STEPPED),
    ]
    flags = {flag: overrides for is_on, flag, overrides in offered if is_on}
    tried: dict[str, list[OptionTried]] = {mismatch.cause: [] for mismatch in mismatches}

    def cured_by(flag: str, overrides: dict[str, Any], among: list[Mismatch]) -> list[Mismatch]:
        if not among or not overrides:
            return []
        try:
            with _checking(job, runtime, overrides) as check:
                cured = [mismatch for mismatch in among if not check.shows(mismatch)]
        except StageError:
            return []  # the port does not start with that flag
        for mismatch in among:
            tried[mismatch.cause].insert(0, OptionTried(flag=flag, cures=mismatch in cured))
        return cured

    left = [c for c in mismatches if c.cause not in IN_THE_TOKENIZER or c.mode == "concurrent"]
    left = [mismatch for mismatch in left if mismatch.repeats]
    together = {name: value for overrides in flags.values() for name, value in overrides.items()}
    words = dict.fromkeys(word for flag in flags for word in flag.split())
    curable = cured_by(" ".join(words), together, left)
    left = [mismatch for mismatch in left if mismatch not in curable]
    for flag, overrides in flags.items() if len(flags) > 1 else ():
        cured = cured_by(flag, overrides, curable)
        curable = [mismatch for mismatch in curable if mismatch not in cured]
    cured_by("--devices=gpu:0", ONE_DEVICE if runtime.devices > 1 else {}, left)
    return [c.model_copy(update={"options": tried[c.cause]}) for c in mismatches]
