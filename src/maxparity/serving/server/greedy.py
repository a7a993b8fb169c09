"""Puts every probe to a server as a greedy request, in every mode."""

import json
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from maxparity.candidate.client import Answers
from maxparity.compare.measure.sightings import Reroute
from maxparity.records.evidence.hypothesis import Hypothesis
from maxparity.records.evidence.server import Mismatch, Server
from maxparity.records.evidence.serving import Serving, ServingResult, Subcheck
from maxparity.records.probes import Probe
from maxparity.records.remarks import Remark
from maxparity.records.serving import Exchange, Mode
from maxparity.serving.budgets import OVERRUN, RETRIES
from maxparity.serving.server.answers import AnswerJudge, NearTie, is_refusal

GREEDY_MODES: tuple[Mode, ...] = ("alone", "streamed", "logprobs", "concurrent")


class GreedyCheck:
    def __init__(
        self,
        client: Answers,
        probes: list[Probe],
        noise: Mapping[str, list[float]],
        reroute: Reroute | None = None,
        owes_logprobs: bool = True,
    ) -> None:
        """A probe that `noise` does not name is held to the widest of it."""
        self._client, self._noise, self._reroute = client, noise, reroute
        self._probes = sorted(probes, key=lambda probe: len(probe.prompt_ids))
        self._widest = max((value for values in noise.values() for value in values), default=0)
        self._owes_logprobs = owes_logprobs
        self._near_ties: dict[str, Remark] = {}
        self._undecided: dict[Mode, Remark] = {}
        self.at_other_experts: set[str] = set()  # probes at which the server may have taken such
        self.exchanges: list[Exchange] = []

    def run(self, modes: Iterable[Mode] = GREEDY_MODES) -> ServingResult:
        """Each cause is told once, in the first mode that shows it."""
        subchecks, found = [], dict[str, Mismatch]()
        for mode in modes:
            subcheck, mismatches = self._check(mode)
            subchecks.append(subcheck)
            for mismatch in mismatches:
                found.setdefault(mismatch.cause, mismatch)
        hypotheses = [Hypothesis(claim=self._examined(mismatch)) for mismatch in found.values()]
        notes = list(self._near_ties.values())
        return ServingResult(subchecks=subchecks, hypotheses=hypotheses, notes=notes)

    def shows(self, mismatch: Mismatch) -> bool:
        """Say whether this server has that fault too. Earlier modes fill its caches first."""
        for mode in GREEDY_MODES[: GREEDY_MODES.index(mismatch.mode)]:
            self._ask_all(mode)
        return self._has(mismatch)

    def _check(self, mode: Mode) -> tuple[Subcheck, list[Mismatch]]:
        exchanges = self._ask_all(mode)
        if mode == "logprobs" and not self._owes_logprobs and all(map(_offers_none, exchanges)):
            error = exchanges[0].error
            why = (
                Server.LOGPROBS_REFUSED.of(error=error)
                if error
                else Server.LOGPROBS_NOT_OFFERED.of()
            )
            return Subcheck(topic=mode, state="not_applicable", remark=why), []
        if mismatches := list(self._judge(exchanges)):
            return Subcheck(topic=mode, state="failed", remark=mismatches[0].seen), mismatches
        if doubt := self._undecided.get(mode):
            return Subcheck(topic=mode, state="undecided", remark=doubt), []
        agree = Server.ANSWERS_AGREE_BUT_FOR_TIES if self._near_ties else Server.ANSWERS_AGREE
        return Subcheck(topic=mode, state="passed", remark=agree.of(answers=len(exchanges))), []

    def _has(self, mismatch: Mismatch) -> bool:
        return mismatch.cause in {own.cause for own in self._judge(self._ask_all(mismatch.mode))}

    def _ask_all(self, mode: Mode) -> list[Exchange]:
        with ThreadPoolExecutor(len(self._probes) if mode == "concurrent" else 1) as pool:
            exchanges = list(
                pool.map(lambda p: self._client.ask(p.prompt, _max_tokens(p), mode), self._probes)
            )
        self.exchanges += exchanges
        return exchanges

    def _judge(self, exchanges: list[Exchange]) -> Iterator[Mismatch]:
        for probe, exchange in zip(self._probes, exchanges, strict=True):
            noise = self._noise.get(probe.name) or [self._widest] * len(probe.continuation)
            judge = AnswerJudge(probe, exchange, noise)
            found = judge.first_difference()
            if isinstance(found, NearTie):
                self._near_ties.setdefault(probe.name, found.note)
            elif found:
                if not self._is_excused(found, judge):
                    yield found
            elif self._owes_logprobs and (missing := judge.missing_logprobs()):
                yield missing

    def _is_excused(self, found: Mismatch, judge: AnswerJudge) -> bool:
        """A mixture may take other experts at a near-tie."""
        if self._reroute is None:
            return False
        self.at_other_experts.add(found.probe)
        outcome = judge.with_other_experts(found, self._reroute)
        if outcome == "reproduced":
            self._near_ties.setdefault(found.probe, Server.EXPERT_NEAR_TIE.of(seen=found.seen))
        elif outcome == "undecided":
            self._undecided.setdefault(found.mode, Serving.NEAR_TIES_UNDECIDED.of(seen=found.seen))
        return outcome != "wrong"

    def _examined(self, mismatch: Mismatch) -> Mismatch:
        """Find its shortest request, and whether it repeats. Probes go shortest first."""
        probe = next(probe for probe in self._probes if probe.name == mismatch.probe)
        prompt, ids = probe.prompt, probe.prompt_ids
        tokens = _max_tokens(probe) if mismatch.step is None else mismatch.step + 1
        if mismatch.cause == "prompt_tokens":  # the prompt itself is at fault, so it can be cut
            tokens = 1
            for prefix in probe.prefixes:
                answer = self._client.ask(prefix.prompt, 1, mismatch.mode)
                if not answer.error and answer.prompt_ids != prefix.ids:
                    prompt, ids = prefix.prompt, prefix.ids
                    break
        route, body = self._client.request(prompt, tokens, mismatch.mode)
        text = json.dumps(body, ensure_ascii=False)
        changes = {
            "shortest": Server.SHORTEST_REQUEST.of(probe=probe.name, route=route, text=text),
            "prompt_tokens": len(ids),
            "repeats": any(self._has(mismatch) for _ in range(RETRIES)),
        }
        return mismatch.model_copy(update=changes)


def _max_tokens(probe: Probe) -> int:
    return len(probe.continuation) + (OVERRUN if probe.stopped else 0)


def _offers_none(exchange: Exchange) -> bool:
    return is_refusal(exchange) if exchange.error else not exchange.logprobs
