"""Puts every probe to a server, in every mode."""

import json
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from maxparity.candidate.client import Answers
from maxparity.compare.measure.sightings import Reroute
from maxparity.records.coverage import Reach
from maxparity.records.probes import Probe
from maxparity.records.results import Health
from maxparity.records.serving import Exchange, Mismatch, Mode, Served, Subcheck
from maxparity.serving.server.harness import (
    RETRIES,
    NearTie,
    is_refusal,
    judge_exchange,
    judge_stop_set,
    with_reach,
)
from maxparity.serving.server.rerouted import Undecided, reroute_answer

TOKENIZER = "tokenizer, with no server"
OVERRUN = 4  # tokens that a server which misses a stop token may add
TITLES: dict[Mode, str] = {
    "alone": "max serve",
    "streamed": "max serve, streamed",
    "logprobs": "max serve, logprobs",
    "concurrent": "max serve, concurrent",
}


class ServerCheck:
    def __init__(
        self,
        client: Answers,
        probes: list[Probe],
        noise: Mapping[str, list[float]],
        reroute: Reroute | None,
    ) -> None:
        self._client, self._noise, self._reroute = client, noise, reroute
        self._probes = sorted(probes, key=lambda probe: len(probe.prompt_ids))
        self._widest = max(value for values in noise.values() for value in values)
        self._notes: dict[str, str] = {}
        self._undecided: dict[Mode, str] = {}
        self.rerouted: set[str] = set()  # probes at which the server took other experts
        self.owes_logprobs = True  # so an answer without them is a fault
        self.exchanges: list[Exchange] = []
        self.further: dict[Mode, Callable[[], Served]] = {}  # checks that rest on greedy answers

    def run(self, titles: Mapping[Mode, str] = TITLES) -> Served:
        subchecks, reached = [], []
        found: dict[str, Mismatch] = {}
        for mode, name in titles.items():
            exchanges = self._ask_all(mode)
            if (
                mode == "logprobs"
                and not self.owes_logprobs
                and all(map(_offers_no_logprobs, exchanges))
            ):
                refusal = exchanges[0].error
                detail = f"The server refuses: {refusal}" if refusal else "The server offers none."
                subchecks.append(Subcheck(name=name, state="not run", detail=detail))
                continue
            mismatches = self._judge(exchanges)
            for mismatch in mismatches:
                found.setdefault(mismatch.cause, mismatch)
            if not mismatches and (doubt := self._undecided.get(mode)):
                subchecks.append(Subcheck(name=name, state="undecided", detail=doubt))
                reached.append(Reach(aspect="server", state="unreached", detail=doubt))
                continue
            agreed = f"{len(exchanges)} answers have the reference's ids, text and finish reason"
            agreed += ", up to the near-ties in the notes." if self._notes else "."
            detail = mismatches[0].detail if mismatches else agreed
            subchecks.append(
                Subcheck(name=name, state="failed" if mismatches else "passed", detail=detail)
            )
        shrunk = [
            self._shrink(mismatch).model_copy(update={"repeats": self._recurs(mismatch)})
            for mismatch in found.values()
        ]
        notes = list(self._notes.values())
        return Served(subchecks=subchecks, mismatches=shrunk, notes=notes, reached=reached)

    def instead(self, mode: Mode, served: Served) -> Served:
        """Take this server's answers in one mode, which the server that was checked refused."""
        own = self.run({mode: TITLES[mode]})
        known = {mismatch.cause for mismatch in served.mismatches}
        return Served(
            subchecks=[own.subchecks[0] if s.name == TITLES[mode] else s for s in served.subchecks],
            mismatches=served.mismatches + [m for m in own.mismatches if m.cause not in known],
            notes=list(dict.fromkeys(served.notes + own.notes)),
            reached=served.reached + own.reached,
        )

    def shows(self, mismatch: Mismatch) -> bool:
        """Say whether this server has that fault too. Earlier modes fill its caches first."""
        if mismatch.mode in self.further:
            return bool(self.further[mismatch.mode]().mismatches)
        modes = list(TITLES)[: list(TITLES).index(mismatch.mode) + 1]
        exchanges = [self._ask_all(mode) for mode in modes][-1]
        return any(other.cause == mismatch.cause for other in self._judge(exchanges))

    def _recurs(self, mismatch: Mismatch) -> bool:
        rounds = (self._judge(self._ask_all(mismatch.mode)) for _ in range(RETRIES))
        return any(other.cause == mismatch.cause for found in rounds for other in found)

    def _ask_all(self, mode: Mode) -> list[Exchange]:
        with ThreadPoolExecutor(len(self._probes) if mode == "concurrent" else 1) as pool:
            exchanges = list(
                pool.map(lambda p: self._client.ask(p.prompt, _budget(p), mode), self._probes)
            )
        self.exchanges += exchanges
        return exchanges

    def _judge(self, exchanges: list[Exchange]) -> list[Mismatch]:
        mismatches = []
        for probe, exchange in zip(self._probes, exchanges, strict=True):
            noise = self._noise.get(probe.name) or [self._widest] * len(probe.continuation)
            outcome: Mismatch | NearTie | Undecided | None = judge_exchange(probe, exchange, noise)
            if self._reroute and isinstance(outcome, Mismatch):
                outcome = reroute_answer(self._reroute, probe, exchange, noise, outcome)
                self.rerouted.add(probe.name)
            if isinstance(outcome, Undecided):
                self._undecided.setdefault(exchange.mode, outcome.detail)
            elif isinstance(outcome, NearTie):
                self._notes.setdefault(probe.name, outcome.detail)
            elif outcome:
                mismatches.append(outcome)
            elif self.owes_logprobs and (lack := _lacks_logprobs(exchange)):
                mismatches.append(lack)
        return mismatches

    def _shrink(self, mismatch: Mismatch) -> Mismatch:
        """Probes go shortest first. Where the prompt itself is at fault, it can be cut too."""
        probe = next(probe for probe in self._probes if probe.name == mismatch.probe)
        prompt, ids = probe.prompt, probe.prompt_ids
        tokens = _budget(probe) if mismatch.step is None else mismatch.step + 1
        if mismatch.cause == "prompt_tokens":
            tokens = 1
            for prefix in probe.prefixes:
                answer = self._client.ask(prefix.prompt, 1, mismatch.mode)
                if not answer.error and answer.prompt_ids != prefix.ids:
                    prompt, ids = prefix.prompt, prefix.ids
                    break
        route, body = self._client.request(prompt, tokens, mismatch.mode)
        shortest = f"POST {route} {json.dumps(body, ensure_ascii=False)}"
        return mismatch.model_copy(update={"shortest": shortest, "prompt_tokens": len(ids)})


def check_tokenizer(
    client: Answers, probes: list[Probe], stop_ids: list[int] | None, health: Health
) -> Served:
    """Check all that lies between text and ids, with a client that has no model behind it."""
    check = ServerCheck(client, probes, {"": [0.0]}, None)
    served = check.run({"alone": TOKENIZER})
    mismatches = with_stop_set(served.mismatches, stop_ids, health, probes)
    failed = [Subcheck(name=TOKENIZER, state="failed", detail=c.detail) for c in mismatches[:1]]
    served = Served(subchecks=failed or served.subchecks, mismatches=mismatches, notes=served.notes)
    return with_reach("tokenizer", served, health.template_gaps)


def with_stop_set(
    mismatches: list[Mismatch], stop_ids: list[int] | None, health: Health, probes: list[Probe]
) -> list[Mismatch]:
    if (stop_set := judge_stop_set(stop_ids, health)) is None:
        return mismatches
    # A reply lacks the text of its stop token, so one that is made up is no fault of the decoder.
    cut = {probe.name for probe in probes if set(probe.continuation[:-1]) & set(stop_ids or ())}
    mismatches = [c for c in mismatches if c.cause != "text_recovery" or c.probe not in cut]
    if all(mismatch.cause != stop_set.cause for mismatch in mismatches):
        return [*mismatches, stop_set]
    return [
        c.model_copy(update={"detail": f"{c.detail} {stop_set.detail}"})
        if c.cause == stop_set.cause
        else c
        for c in mismatches
    ]


def _budget(probe: Probe) -> int:
    return len(probe.continuation) + (OVERRUN if probe.stopped else 0)


def _offers_no_logprobs(exchange: Exchange) -> bool:
    return is_refusal(exchange) if exchange.error else not exchange.logprobs


def _lacks_logprobs(exchange: Exchange) -> Mismatch | None:
    """A stop token may come without one, and so may what a parser takes out of the text."""
    given, tokens = len(exchange.logprobs), len(exchange.token_ids)
    owed = tokens - (exchange.finish_reason != "length")
    if exchange.mode != "logprobs" or exchange.text is None or given >= owed:
        return None
    detail = f"{exchange.route}, probe {exchange.probe}: {given} logprobs came for {tokens} tokens."
    return Mismatch(cause="logprobs", detail=detail, probe=exchange.probe, mode="logprobs")
