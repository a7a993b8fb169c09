"""Turns a finding that no cause explains into one for each operation at which the sides part."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from maxparity.compare.match.matching import is_within
from maxparity.diagnose.gaps import UNUSED, Gaps
from maxparity.diagnose.op_diff.divergent_spans import Stretch
from maxparity.diagnose.op_diff.pairing import Pairing
from maxparity.diagnose.op_diff.proving import Account, clearest_probe, find_account, try_account
from maxparity.records.config_values import stated_numbers
from maxparity.records.results import Local
from maxparity.records.verdict import Finding, Source

CAUSE = "operation"
MOST_SEARCHES = 4  # for one finding. After that, only what they found is tried
MOST_TOLD = 3  # values that one finding shows in
_COMMON = {0, *(2.0**power for power in range(-6, 2))}
_WIDE = "the sides share no value within that stretch, so the fault may lie anywhere in it"
_MISFED = "the wrong value may have been chosen on an earlier line, as for the cache"
_UNRECORDED = "these sites were not recorded, for lack of room"


class Partings:
    def __init__(
        self,
        pairing: Pairing,
        config: Mapping[str, Any],
        subject: str,
        known: str | None,
        gaps: Gaps | None,
    ) -> None:
        """`config` is the reference's, and `subject` is what to call the candidate.

        `known` is the text in which a key of the config would stand if a MAX port read it.
        """
        self._known, self._gaps = known, gaps
        self._pairing, self._subject = pairing, subject
        self._stated = stated_numbers(config)

    def explain(
        self, finding: Finding, modules: Mapping[str, Local], recorded: list[str]
    ) -> list[Finding]:
        """What stays unexplained is returned as it was, with the sites that are left."""
        groups: dict[tuple[object, ...], tuple[list[Stretch], list[str], str]] = {}
        left = list(finding.sites)
        for module, account, doubt in self._accounts(modules, recorded):
            if finding.status != "unexplained" and (doubt or not _is_other(account, finding)):
                continue
            sites = [site for site in finding.sites if is_within(site, module)]
            left = [site for site in left if site not in sites]
            for alike in _alike(account.stretches):
                own = doubt or _doubt_of(alike)
                key = (own, *(s.sentence("") for s in alike), str(alike[0].reference_source))
                groups.setdefault(key, (alike, [], module))[1].extend(sites)
        found = [self._finding(finding, *group, key[0]) for key, group in groups.items()]
        return found + [finding.model_copy(update={"sites": left})] * bool(left)

    def place(self, finding: Finding, module: str, fault: Local, probe: str) -> Finding:
        """Give a cause that leaves something out the line before which that belongs."""
        is_spoilt = finding.cause == "non_finite"  # then no value can be matched
        account = None if is_spoilt else find_account(self._pairing.opener(module, fault)(probe))
        if account and account.stretches[0].is_a_gap:
            source, told = self._source(account.stretches[0], module)
        else:
            source, told = self._gaps.unused(module, is_spoilt) if self._gaps else None, [UNUSED]
        changes = {"source": source, "evidence": [*told, *finding.evidence]}
        return finding.model_copy(update=changes) if source else finding

    def _source(self, stretch: Stretch, module: str) -> tuple[Source | None, list[str]]:
        if self._gaps and stretch.source and stretch.is_a_gap:
            return self._gaps.between(stretch.source, stretch.maker, module, stretch.user)
        return stretch.source, []

    def _accounts(
        self, modules: Mapping[str, Local], recorded: list[str]
    ) -> Iterator[tuple[str, Account, str | None]]:
        known: list[Account] = []
        searches, probes = 0, self._pairing.probes
        for module in (module for module in modules if module in recorded):
            open_pair = lru_cache(2)(self._pairing.opener(module, modules[module]))
            trials = ((account, try_account(account, open_pair, probes)) for account in known)
            best = next((tried for tried in trials if not tried[1].probe), None)
            pair = None if best else clearest_probe(open_pair, probes)
            for _ in range(2):  # again on the probe that the first account does not hold on
                if pair and searches < MOST_SEARCHES and (account := find_account(pair)):
                    trial = try_account(account, open_pair, probes)
                    best = best if best and trial.probe else (account, trial)
                    known += [] if trial.probe else [account]
                searches += pair is not None
                probe = best and best[1].probe
                pair = open_pair(probe) if probe else None
            if best:
                yield module, best[0], best[1].doubt
        if len(known) == 1:
            yield from ((m, known[0], _UNRECORDED) for m in modules if m not in recorded)

    def _finding(
        self, finding: Finding, alike: list[Stretch], sites: list[str], module: str, doubt: object
    ) -> Finding:
        first, inside = alike[0], self._subject.replace("The ", "the ")
        sentences = dict.fromkeys(s.sentence(self._subject) for s in alike[:MOST_TOLD])
        proof = (
            f"This is not confirmed: {doubt}."
            if doubt
            else f"The sides agree up to there on every probe, and with {inside}'s value put in "
            "there, the rest of the reference's module agrees too."
        )
        keys = dict.fromkeys(key for stretch in alike for key in self._keys(stretch))
        lines = dict.fromkeys(
            f"The reference's line {source.line} is concerned too: {source.text}"
            for source in (stretch.reference_source for stretch in alike[1:])
            if source and first.reference_source and source.line != first.reference_source.line
        )
        source, told = self._source(first, module)
        source, evidence = source or finding.source, [*told, *lines, *finding.evidence]
        is_rotation = first.verbs == (("rotates",),) * 2
        if source and is_rotation and (made := self._pairing.frequency_line(module)):
            sentences["Its frequencies first differ from the reference's on the line shown."] = None
            source, evidence = (
                made,
                [f"It rotates at {source.file}, line {source.line}.", *evidence],
            )
        changes = {
            "sites": [site for site in finding.sites if site in sites],
            "cause": CAUSE,
            "status": "suspected" if doubt else "confirmed",
            "detail": " ".join([*sentences, *keys, proof]),
            "fix": "Compare the two lines, and make the port compute what the reference does.",
            "source": source,
            "reference_source": first.reference_source or finding.reference_source,
            "computations": first.computations,
            "evidence": evidence,
            "fitted": [],
            "weights": [],
            "rivals": [],
        }
        return finding.model_copy(update=changes)

    def _keys(self, stretch: Stretch) -> Iterator[str]:
        """Trace the reference's constants back to its config, except the common ones."""
        numbers = {abs(n) for action in stretch.reference for n in action.numbers} - _COMMON
        for number in sorted(numbers):
            stated = self._stated.items()
            keys = [key for key, value in stated if math.isclose(value, number, rel_tol=1e-6)]
            if keys:
                yield f"{number:g} is the value of {' and of '.join(keys)} in the config."
            if keys and self._known is not None and not any(key in self._known for key in keys):
                yield "The port does not read it: neither its files nor MAX's own config name it."


def _doubt_of(alike: list[Stretch]) -> str | None:
    if not all(stretch.is_narrow for stretch in alike):
        return _WIDE
    return _MISFED if any(stretch.is_misfed for stretch in alike) else None


def _is_other(account: Account, finding: Finding) -> bool:
    """Say whether the sides part in a way that the finding's own cause does not describe."""
    if finding.weights:
        return not any(
            "multiplies matrices" in verbs for s in account.stretches for verbs in s.verbs
        )
    return all(a.factor for s in account.stretches for a in (*s.reference, *s.candidate))


def without_repeats(findings: list[Finding]) -> list[Finding]:
    """A router's mistake shows in its choice and again in the weights of its experts."""

    def lines(finding: Finding) -> tuple[object, ...]:
        return finding.cause, finding.source, finding.reference_source

    def holders(finding: Finding) -> set[str]:
        return {site.rpartition(".")[0] for site in finding.sites}

    def repeats(at: int, finding: Finding) -> bool:
        return finding.cause == CAUSE and any(
            (before < at and (other.detail, holders(other)) == (finding.detail, holders(finding)))
            or (
                other.status == "confirmed" != finding.status and holders(other) >= holders(finding)
            )
            for before, other in enumerate(findings)
            if lines(other) == lines(finding)
        )

    return [finding for at, finding in enumerate(findings) if not repeats(at, finding)]


def _alike(stretches: list[Stretch]) -> list[list[Stretch]]:
    """One mistake often shows in two values, such as the queries and the keys."""
    groups: dict[object, list[Stretch]] = defaultdict(list)
    for stretch in stretches:
        groups[stretch.is_narrow and stretch.verbs].append(stretch)
    return list(groups.values())
