"""Checks a real server, then tries the options and the control that attribute its faults."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from maxparity.candidate.client import Client
from maxparity.candidate.options import STEPPED, one_device
from maxparity.candidate.served.server import serving
from maxparity.compare.match.sides import ReferenceDump
from maxparity.errors import StageError
from maxparity.records.evidence.server import Mismatch, Server
from maxparity.records.evidence.serving import Control, OptionTried, ServingResult
from maxparity.records.plan import Candidate, Plan
from maxparity.records.probes import Probe
from maxparity.records.serving import Runtime
from maxparity.serving.encoders import embeddings_of
from maxparity.serving.inputs import ServingInputs
from maxparity.serving.server.distributions import probe_logits
from maxparity.serving.server.echo import check_echo
from maxparity.serving.server.greedy import GREEDY_MODES, GreedyCheck
from maxparity.serving.server.sampling import SamplingCheck
from maxparity.serving.server.tokenizer import require_same_day, unreached_chats, with_stop_set
from maxparity.store.checkpoints.models import generation_config
from maxparity.store.layout import EXCHANGES
from maxparity.store.tables import write_records

Options = Mapping[str, Any]  # of `max serve`


class _Session:
    """The checks of one server while it runs."""

    def __init__(
        self,
        inputs: ServingInputs,
        runtime: Runtime,
        client: Client,
        overrides: Options,
        is_control: bool,
        own_probes: list[Probe] | None,
    ) -> None:
        self._inputs, self._runtime, self._client = inputs, runtime, client
        self._reference = ReferenceDump(inputs.reference_dump, inputs.plan.candidate.arithmetic)
        self._reroute = inputs.reroute if self._reference.flips and not is_control else None
        noise = {
            probe.name: self._reference.logit_noise(probe.name, len(probe.continuation))
            for probe in inputs.probes
        }
        probes = inputs.server_probes
        if own_probes is not None:
            probes, noise = own_probes, {"": max(noise.values())}
        owes_logprobs = _owes_logprobs(inputs.plan, runtime, overrides)
        self.greedy = GreedyCheck(client, probes, noise, self._reroute, owes_logprobs)

    def sampling(self) -> ServingResult:
        plan, may_ignore = self._inputs.plan, set()
        if plan.serve_url or not self._runtime.penalties:
            may_ignore.add("penalties")
        if plan.serve_url or plan.candidate.devices == "cpu":
            may_ignore.add("min_p")
        probes = probe_logits(self._reference, self._inputs.probes)
        check = SamplingCheck(
            self._client.complete, probes, may_ignore, self.greedy.at_other_experts
        )
        return check.run(generation_config(plan.candidate.model))

    def echo(self) -> ServingResult:
        plan = self._inputs.plan
        if not plan.candidate.max_args.get("enable_echo"):  # the request would end the server
            return ServingResult.of(
                "prompt_logprobs", "not_applicable", Server.ECHO_NOT_SERVED.of()
            )
        if plan.serve_url and self._runtime.overlap:
            return ServingResult.of("echo", "unreached", Server.ECHO_UNDER_OVERLAP.of())
        probes = probe_logits(self._reference, self._inputs.probes)
        return check_echo(self._client.complete, probes, self._reroute)

    def shows(self, mismatch: Mismatch) -> bool:
        if mismatch.mode in GREEDY_MODES:
            return self.greedy.shows(mismatch)
        return bool((self.sampling() if mismatch.mode == "sampled" else self.echo()).faults)


def check_embeddings(inputs: ServingInputs) -> ServingResult:
    plan = inputs.plan
    with _connected(plan, plan.candidate, {}) as client:
        return embeddings_of(inputs, plan.candidate.arithmetic).served(client.embed)


def check_completions(inputs: ServingInputs, runtime: Runtime) -> ServingResult:
    plan, result = inputs.plan, _in_every_mode(inputs, runtime)
    require_same_day(result, plan.reference.model.day)
    if not plan.serve_url:
        result = _with_options_tried(inputs, runtime, result)
        result = with_stop_set(result, runtime.stop_ids, inputs.health, inputs.server_probes)
    # With no traced graph, only the server has used the tokenizer.
    return result if plan.traces else result + unreached_chats(inputs.health)


def suits_control(mismatch: Mismatch, has_other_weights: bool) -> bool:
    """Only greedy answers are known for a control with other weights."""
    is_known = mismatch.mode in GREEDY_MODES or not has_other_weights
    return bool(mismatch.probe) and mismatch.repeats and is_known


def on_control(
    inputs: ServingInputs,
    runtime: Runtime,
    result: ServingResult,
    control: Candidate,
    own_probes: list[Probe] | None,
) -> ServingResult:
    try:
        with _session(inputs, runtime, {}, control, own_probes) as session:

            def tried(mismatch: Mismatch) -> dict[str, object]:
                if not suits_control(mismatch, inputs.has_other_weights(control)):
                    return {}
                return {"control": Control.outcome(fails=session.shows(mismatch))}

            return result.amended(Mismatch, tried)
    except StageError as error:
        remark = Control.CONTROL_NOT_TRIED.of(error=str(error))
        return result.amended(Mismatch, lambda _: {"control": remark})


def _in_every_mode(inputs: ServingInputs, runtime: Runtime) -> ServingResult:
    # The overlap scheduler refuses logprobs, so a second server without it gives them.
    starts_again = runtime.overlap and not inputs.plan.serve_url
    with _session(inputs, runtime, {}) as session:
        result = session.greedy.run()
        if not result.faults:
            result += session.sampling()
        if not (result.faults or starts_again):
            result += session.echo()
    exchanges = session.greedy.exchanges
    is_withheld = runtime.has_logprobs and not any(exchange.logprobs for exchange in exchanges)
    if inputs.plan.serve_url and is_withheld and not runtime.overlap:
        result += ServingResult.of("withheld_logprobs", "unreached", Server.LOGPROBS_WITHHELD.of())
    if starts_again:
        try:
            with _session(inputs, runtime, STEPPED) as session:
                result = _with_logprobs_of(session.greedy.run(["logprobs"]), result)
                exchanges += session.greedy.exchanges
                if not result.faults:
                    result += session.echo()
        except StageError as error:
            remark = Server.NEEDS_OVERLAP.of(error=str(error))
            result += ServingResult.of("withheld_logprobs", "unreached", remark)
    write_records(inputs.folder / EXCHANGES, exchanges)
    return result


def _with_logprobs_of(second: ServingResult, first: ServingResult) -> ServingResult:
    known = {fault.cause for fault in first.faults}
    new = [h for h in second.hypotheses if h.claim and h.claim.cause not in known]
    return ServingResult(
        subchecks=[second.subchecks[0] if s.topic == "logprobs" else s for s in first.subchecks],
        hypotheses=first.hypotheses + new,
        notes=first.notes + [note for note in second.notes if note not in first.notes],
    )


def _with_options_tried(
    inputs: ServingInputs, runtime: Runtime, result: ServingResult
) -> ServingResult:
    """Each trial restarts the server, so all flags that need no compile go together first."""
    offered: list[tuple[bool, str, Options]] = [
        (runtime.max_batch_size > 1, "--max-batch-size=1", {"max_batch_size": 1}),
        (runtime.prefix_caching, "--no-enable-prefix-caching", {"enable_prefix_caching": False}),
        (runtime.chunked_prefill, "--no-enable-chunked-prefill", {"enable_chunked_prefill": False}),
        (runtime.graph_capture, "--no-device-graph-capture", {"device_graph_capture": False}),
        (runtime.overlap, "--no-enable-overlap-scheduler --no-device-graph-capture", STEPPED),
    ]
    flags = {flag: overrides for is_on, flag, overrides in offered if is_on}
    tried: dict[str, list[OptionTried]] = {fault.cause: [] for fault in result.faults}

    def cured_by(flag: str, overrides: Options, among: list[Mismatch]) -> list[Mismatch]:
        if not among or not overrides:
            return []
        try:
            with _session(inputs, runtime, overrides) as session:
                cured = [mismatch for mismatch in among if not session.shows(mismatch)]
        except StageError:
            return []  # the port does not start with that flag
        for mismatch in among:
            tried[mismatch.cause].insert(0, OptionTried(flag=flag, cures=mismatch in cured))
        return cured

    left = [mismatch for mismatch in result.faults_of(Mismatch) if mismatch.repeats]
    left = [own for own in left if not own.is_in_tokenizer or own.mode == "concurrent"]
    together = {name: value for overrides in flags.values() for name, value in overrides.items()}
    words = dict.fromkeys(word for flag in flags for word in flag.split())
    curable = cured_by(" ".join(words), together, left)
    left = [mismatch for mismatch in left if mismatch not in curable]
    for flag, overrides in flags.items() if len(flags) > 1 else ():
        cured = cured_by(flag, overrides, curable)
        curable = [mismatch for mismatch in curable if mismatch not in cured]
    if runtime.devices > 1:
        overrides = one_device(inputs.plan.candidate)
        cured_by(f"--devices={overrides['devices']}", overrides, left)
    return result.amended(Mismatch, lambda mismatch: {"options": tried[mismatch.cause]})


@contextmanager
def _session(
    inputs: ServingInputs,
    runtime: Runtime,
    overrides: Options,
    control: Candidate | None = None,
    own_probes: list[Probe] | None = None,
) -> Iterator[_Session]:
    """`own_probes` are those of a control with other weights."""
    candidate = control or inputs.plan.candidate
    if candidate.model.files == inputs.plan.candidate.model.files and inputs.widened.exists():
        candidate = _loaded_from(inputs.widened, candidate)
    elif control and inputs.widened_control.exists():
        candidate = _loaded_from(inputs.widened_control, control)
    cancels_penalty = inputs.health.declares_penalty or own_probes is not None
    with _connected(inputs.plan, candidate, overrides, cancels_penalty) as client:
        yield _Session(inputs, runtime, client, overrides, control is not None, own_probes)


@contextmanager
def _connected(
    plan: Plan, candidate: Candidate, overrides: Options, cancels_penalty: bool = False
) -> Iterator[Client]:
    with ExitStack() as stack:
        url = plan.serve_url or stack.enter_context(
            serving(candidate, overrides, plan.serve_timeout)
        )
        yield stack.enter_context(closing(Client(url, candidate.model.name, cancels_penalty)))


def _loaded_from(folder: Path, candidate: Candidate) -> Candidate:
    return candidate.model_copy(
        update={"model": candidate.model.model_copy(update={"path": folder})}
    )


def _owes_logprobs(plan: Plan, runtime: Runtime, overrides: Options) -> bool:
    """Say whether MAX has no reason to refuse them. Another's server may have any options."""
    overlaps = overrides.get("enable_overlap_scheduler", runtime.overlap)
    speculates = any("speculative" in key or "draft" in key for key in plan.candidate.max_args)
    return runtime.has_logprobs and not (overlaps or speculates or plan.serve_url)
