"""Claims the operations at which a module's sides diverge, for faults that no cause explains."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

from maxparity.compare.match.matching import is_within
from maxparity.diagnose import budget
from maxparity.diagnose.faulty_run import FaultyRun
from maxparity.diagnose.op_diff.actions import MATMUL, ROTATE
from maxparity.diagnose.op_diff.diff import Diff, HeldDiff, clearest_probe, find_diff, hold
from maxparity.diagnose.op_diff.divergent_spans import DivergentSpan
from maxparity.diagnose.op_diff.pairing import Pairing
from maxparity.diagnose.op_diff.select_modules import holders_of, is_open
from maxparity.diagnose.prove import WELL_ABOVE
from maxparity.diagnose.rank import Conclusion
from maxparity.records.config_values import stated_numbers
from maxparity.records.evidence.catalogue import KnownMistake, ReferenceCode
from maxparity.records.evidence.hypothesis import (
    Basis,
    Claim,
    Doubt,
    Hypothesis,
    Line,
    Proof,
    Reason,
    Search,
)
from maxparity.records.evidence.operations import (
    PLAIN,
    ConfigNumber,
    LineNote,
    OnTheLine,
    OperationsDiffer,
)
from maxparity.records.results import Local
from maxparity.records.tape import ModuleToRecord
from maxparity.reference.replay.formulas import formulas_at

_COMMON = {0, *(2.0**power for power in range(-6, 2))}  # numbers that say nothing of a config


class OpDiff:
    def __init__(self, run: FaultyRun, recorded: Sequence[ModuleToRecord], tapes: Path) -> None:
        self._run, self._probes = run, {module.site: module.probes for module in recorded}
        self._pairing = Pairing(list(self._probes), run.sides, run.replay, tapes)

    def search(self, conclusions: Sequence[Conclusion]) -> list[Hypothesis]:
        found: list[Hypothesis] = []
        for conclusion in conclusions:
            follow = self._operations if is_open(conclusion, self._run) else self._missing_line
            what, site = "the operation at which the sides diverge", conclusion.sites[0]
            with self._run.skipped.if_it_raises(what, site):
                found += follow(conclusion, holders_of(conclusion, self._run))
        return found

    def _operations(
        self, conclusion: Conclusion, modules: Mapping[str, Local]
    ) -> Iterator[Hypothesis]:
        overrules = conclusion.claim.explains
        # Even where no span is a rotation, this tells apart the changes that mend a table.
        if modules and (made := self._pairing.frequency_line(next(iter(modules)))):
            table = Line(source=made, basis=Basis.FREQUENCIES)
            yield Hypothesis(search=Search.OP_DIFF, lines=[table])
        for module, held in self._diffs(modules):
            if overrules and not _contradicts(held, conclusion.claim):
                continue
            for spans in _alike(held.diff.spans):
                claim, lines = self._claim(spans), self._lines(spans[0], module)
                code = self._code(spans[0], module, lines)
                for member in conclusion.members:
                    if sites := [site for site in member.sites if is_within(site, module)]:
                        yield Hypothesis(
                            tap=member.tap,
                            sites=sites,
                            search=Search.OP_DIFF,
                            claim=claim,
                            overrules=overrules,
                            proof=Proof(excess=held.excess),
                            doubts=[held.doubt] if held.doubt else _doubts(spans),
                            lines=lines,
                            reference_source=spans[0].reference_source,
                            observations=[code],
                        )
                        # The code holds whichever claim wins at the tap.
                        yield Hypothesis(tap=member.tap, search=Search.OP_DIFF, observations=[code])

    def _missing_line(
        self, conclusion: Conclusion, modules: Mapping[str, Local]
    ) -> Iterator[Hypothesis]:
        """A known cause that no change mends usually leaves something out. Say where it belongs."""
        best = [line for line in conclusion.lines if line.basis <= Basis.MENDS]
        module, gaps = next(iter(modules), ""), self._run.gaps
        if any(line.oddness <= PLAIN for line in best) or module not in self._probes or not gaps:
            return
        fault, is_spoilt = modules[module], conclusion.claim.cause == "non_finite"
        open_pair = self._pairing.opener(module, fault)
        diff = None if is_spoilt else find_diff(open_pair(self._probes[module][0]))
        if diff and diff.spans[0].is_a_gap:
            lines = self._lines(diff.spans[0], module)
        else:
            lines = gaps.unused(module, or_part=is_spoilt)
        yield Hypothesis(tap=fault.tap, search=Search.OP_DIFF, lines=lines)

    def _diffs(self, modules: Mapping[str, Local]) -> Iterator[tuple[str, HeldDiff]]:
        """What was found in one layer is tried first in the next."""
        known: list[Diff] = []
        searches, probes = 0, self._pairing.probes
        recorded = [
            module for module in modules if len(self._probes.get(module, ())) == len(probes)
        ]
        for module in recorded:
            open_pair = lru_cache(2)(self._pairing.opener(module, modules[module]))
            tried = (hold(diff, open_pair, probes) for diff in known)
            best = next((held for held in tried if not held.doubt), None)
            pair = None if best else clearest_probe(open_pair, probes)
            for _ in range(2):  # again on the probe that the first diff does not hold on
                if pair and searches < budget.DIFFS and (diff := find_diff(pair)):
                    held = hold(diff, open_pair, probes)
                    best = best if best and held.doubt else held
                    known += [] if held.doubt else [diff]
                searches += pair is not None
                pair = open_pair(best.failing_probe) if best and best.failing_probe else None
            if best:
                yield module, best
        if len(known) == 1:
            assumed = HeldDiff(known[0], doubt=Doubt(reason=Reason.UNRECORDED))
            yield from ((module, assumed) for module in modules if module not in recorded)

    def _claim(self, spans: list[DivergentSpan]) -> OperationsDiffer:
        sources = filter(None, (span.reference_source for span in spans))
        numbers = {abs(n) for span in spans for step in span.reference for n in step.numbers}
        return OperationsDiffer(
            spans=[span.record for span in spans],
            reference_lines=list({source.line: source for source in sources}.values()),
            config_numbers=[
                found for number in sorted(numbers - _COMMON) for found in self._in_config(number)
            ],
            candidate=spans[0].candidate_listing,
            reference=spans[0].reference_listing,
        )

    def _lines(self, span: DivergentSpan, module: str) -> list[Line]:
        if span.source is None:
            return []
        if span.is_a_gap and (gaps := self._run.gaps):
            return gaps.between(span.source, span.maker, module, span.user)
        lines = [Line(source=span.source, basis=Basis.DIVERGES)]
        if span.verbs == ((ROTATE,), (ROTATE,)) and (made := self._pairing.frequency_line(module)):
            seen = OnTheLine(note=LineNote.OTHER_FREQUENCIES)
            lines.append(Line(source=made, basis=Basis.FREQUENCIES, observations=[seen]))
        return lines

    def _code(self, span: DivergentSpan, module: str, lines: list[Line]) -> ReferenceCode:
        formulas = formulas_at(span.reference_source)
        if any(step.verb == ROTATE for step in span.reference):
            table = self._pairing.frequency_formulas()
            is_in_table = any(line.basis == Basis.FREQUENCIES for line in lines)
            formulas = table + formulas if is_in_table else formulas + table
        return ReferenceCode(site=module, formulas=formulas)

    def _in_config(self, number: float) -> Iterator[ConfigNumber]:
        stated = stated_numbers(self._run.config).items()
        if keys := [key for key, value in stated if math.isclose(value, number, rel_tol=1e-6)]:
            text = self._text_of_the_port
            is_unread = text is not None and not any(key in text for key in keys)
            yield ConfigNumber(number=number, keys=keys, is_unread=is_unread)

    @cached_property
    def _text_of_the_port(self) -> str | None:
        """A MAX port's source, and the names in the config that MAX resolved for it."""
        if not (port := self._run.candidate.port) or not self._run.is_traced:
            return None
        files = port.snapshot.parent.rglob("*.py")
        names = (setting.name for setting in self._run.comparison.settings)
        return " ".join([*(file.read_text("utf-8", "replace") for file in files), *names])


def _doubts(spans: list[DivergentSpan]) -> list[Doubt]:
    if not all(span.is_narrow for span in spans):
        return [Doubt(reason=Reason.WIDE_SPAN)]
    return [Doubt(reason=Reason.OTHER_OPERAND)] if any(s.has_other_operand for s in spans) else []


def _contradicts(held: HeldDiff, claim: Claim) -> bool:
    """Say whether the sides are sure to diverge in a way that a known cause does not describe."""
    if held.doubt or held.excess <= WELL_ABOVE:
        return False
    steps = [step for span in held.diff.spans for step in (*span.reference, *span.candidate)]
    if isinstance(claim, KnownMistake) and claim.weights:
        return all(step.verb != MATMUL for step in steps)
    return all(step.factor for step in steps)


def _alike(spans: list[DivergentSpan]) -> list[list[DivergentSpan]]:
    """One mistake often shows in two values, such as the queries and the keys."""
    groups: dict[object, list[DivergentSpan]] = defaultdict(list)
    for span in spans:
        groups[span.is_narrow and span.verbs].append(span)
    return list(groups.values())
