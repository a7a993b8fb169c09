"""The three rungs of serve_check. The first to fail names the layer of the stack at fault."""

from collections.abc import Callable

import numpy as np

from maxparity.compare.metrics import relative_error
from maxparity.compare.sides import ReferenceDump
from maxparity.diagnose.harness import NearTie, judge_exchange
from maxparity.records.probes import Probe
from maxparity.records.serving import Exchange, Ladder, Rung, RungName
from maxparity.records.verdict import Finding, VerdictName
from maxparity.store.layout import DECODED, TEACHER_FORCED
from maxparity.store.tensors import LOGITS, Array, Dump

_ORDER: list[RungName] = ["teacher-forced", "incremental decode", "max serve"]
_FAILURES: dict[str, tuple[VerdictName, str, str]] = {
    TEACHER_FORCED: (
        "graph",
        "untapped_graph",
        "The tapped model agrees with the reference and the untapped one does not. Check the path "
        "that picks the last token's logits; if that is right, suspect a fusion or a kernel.",
    ),
    DECODED: (
        "decode_state",
        "incremental_decode",
        "Leave the layers alone: they are right on whole prompts. Check the cache, the positions "
        "and the inputs that the batch processor prepares for a decode step.",
    ),
}


class Climb:
    def __init__(self, reference: ReferenceDump, logits: Dump, probes: list[Probe]) -> None:
        self._reference, self._logits, self._probes = reference, logits, probes
        self._rungs: list[Rung] = []
        self._notes: list[str] = []

    def run(self, serve: Callable[[], list[Exchange]] | None) -> Ladder:
        """Climb until a rung fails. `serve` is called only if the first two pass."""
        for tap, (verdict, cause, fix) in _FAILURES.items():
            passed, detail = self._judge_logits(tap)
            self._add(passed, detail)
            if not passed:
                finding = Finding(
                    sites=[], cause=cause, status="unexplained", detail=detail, fix=fix
                )
                return self._end(verdict, [finding], "An earlier rung failed.")
        if serve is None:
            reason = (
                "A torch candidate has no server: its tokenizer, template and stops go unchecked."
            )
            return self._end("parity", [], reason)
        findings = self._judge_server(serve())
        return self._end("harness" if findings else "parity", findings, "")

    def _rows(self, probe: Probe, tap: str) -> tuple[Array, Array]:
        expected = self._reference.tensors.read(probe.name, LOGITS)[len(probe.prompt_ids) - 1 : -1]
        return self._logits.read(probe.name, tap)[:, : expected.shape[1]], expected

    def _judge_logits(self, tap: str) -> tuple[bool, str]:
        pairs = {p.name: (len(p.prompt_ids) - 1, *self._rows(p, tap)) for p in self._probes}
        steps = [(p, step) for p in self._probes for step in range(len(p.continuation))]
        error = np.concatenate([relative_error(theirs, ours) for _, theirs, ours in pairs.values()])
        limit = self._reference.limiter(LOGITS, pairs)(error)
        for at in np.flatnonzero(error > limit)[:1]:
            probe, step = steps[at]
            return False, (
                f"At step {step} of probe {probe.name} (position "
                f"{len(probe.prompt_ids) - 1 + step}) "
                f"the logits differ from the reference's by {error[at]:.2g}; "
                f"noise allows {limit[at]:.1e}."
            )
        worst = f"the worst differ by {error.max():.1e}"
        return True, f"The logits of {len(steps)} steps are within noise; {worst}."

    def _judge_server(self, exchanges: list[Exchange]) -> list[Finding]:
        findings: dict[str, Finding] = {}
        for probe, exchange in zip(self._probes, exchanges, strict=True):
            outcome = judge_exchange(probe, exchange, *self._rows(probe, DECODED))
            if isinstance(outcome, NearTie):
                self._notes.append(outcome.detail)
            elif outcome:
                findings.setdefault(outcome.cause, outcome)
        routes = " and ".join(sorted({exchange.route for exchange in exchanges}))
        agreed = (
            f"{len(exchanges)} requests to {routes} gave the reference's "
            "ids, text and finish reason"
        )
        agreed += ", up to the near-ties in the notes." if self._notes else "."
        self._add(not findings, " ".join(f.detail for f in findings.values()) or agreed)
        return list(findings.values())

    def _add(self, passed: bool, detail: str) -> None:
        name = _ORDER[len(self._rungs)]
        self._rungs.append(Rung(name=name, state="passed" if passed else "failed", detail=detail))

    def _end(self, verdict: VerdictName, findings: list[Finding], why_not: str) -> Ladder:
        rest = [Rung(name=n, state="not run", detail=why_not) for n in _ORDER[len(self._rungs) :]]
        return Ladder(
            rungs=self._rungs + rest, verdict=verdict, findings=findings, notes=self._notes
        )
