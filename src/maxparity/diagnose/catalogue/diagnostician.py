"""From the faults that compare found to findings."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.figures import Figures
from maxparity.diagnose.catalogue.calls import Recording, is_routing
from maxparity.diagnose.catalogue.causes.shared_input import explain_sequence
from maxparity.diagnose.catalogue.causes.weights import recognise
from maxparity.diagnose.catalogue.causes.wiring import explain_glue
from maxparity.diagnose.catalogue.error_patterns import clues
from maxparity.diagnose.catalogue.explainer import Explainer
from maxparity.diagnose.catalogue.glue_lines import glue_lines
from maxparity.diagnose.catalogue.origins import head_errors, narrow
from maxparity.diagnose.findings import explained_findings, unexplained_finding
from maxparity.diagnose.proof import Claim
from maxparity.diagnose.skipping import Skipped
from maxparity.diagnose.weights.audit import Audit, Difference
from maxparity.records.diagnosis import AuditRow, Diagnosis
from maxparity.records.results import Local
from maxparity.records.sites import family, name_sites
from maxparity.records.taps import LOGITS, Tap
from maxparity.records.verdict import Figure, Finding, Source
from maxparity.reference.replay.isolated import Replay


class Diagnostician:
    def __init__(
        self,
        faults: list[Local],
        probes: Mapping[str, set[str]],
        sides: Sides,
        replay: Replay,
        audit: Audit,
    ) -> None:
        """`probes` holds, by tap, the probes in which no earlier value was non-finite."""
        self._faults, self._probes = faults, probes
        self._sides, self._replay, self._audit = sides, replay, audit
        self._skipped = Skipped()
        self._differences: list[Difference] = []
        for item in audit.differing():
            with self._skipped.if_it_raises("the causes in weights", item.name):
                self._differences.append(recognise(audit, item))
        self._recording = Recording(faults, sides, replay, self._differences)
        self._explainer = Explainer(self._differences, self._skipped, self._recording.locate)
        self._untapped = {point.tap: point.untapped for point in sides.alignment.points}
        self.figures = Figures()

    def diagnose(self, subject: str) -> Diagnosis:
        """`subject` is what to call the candidate."""
        by_tap = self._explain_modules() | self._explain_glue()
        claims = [
            self._hedged(c, fault) for fault in self._faults for c in by_tap.get(fault.tap, [])
        ]
        left = [fault for fault in self._faults if not by_tap.get(fault.tap)]
        findings = explained_findings(claims, subject, self.figures) + self._unexplained(left)
        depth = {site: at for at, site in enumerate(self._sides.reference.sites)}
        order = {fault.site: at for at, fault in reversed(list(enumerate(self._faults)))}
        findings.sort(key=lambda f: min(at for s, at in order.items() if _is_within(f.sites[0], s)))
        lines = self._glue_lines()
        return Diagnosis(
            findings=[
                f.model_copy(
                    update={
                        "sites": sorted(f.sites, key=depth.__getitem__),
                        "figures": f.figures or self._local_figures(f),
                        "evidence": f.evidence + self._faulty_calls(f),
                        "reference_source": f.reference_source
                        or lines.get(f.sites[0])
                        or self._call_of(f.sites[0]),
                    }
                )
                for f in findings
            ],
            weights_audited=len(self._audit.weights),
            weights=[self._audit_row(difference) for difference in self._differences],
            skipped=self._skipped.gaps(),
        )

    def _glue_lines(self) -> dict[str, Source | None]:
        """Give a site the line of its first faulty value that no module computes."""
        sites = {f.tap: f.site for f in self._faults if f.glue or f.tap == LOGITS}
        lines: dict[str, Source | None] = {}
        if sites:
            ids = min((probe.ids for probe in self._replay.probes), key=len)
            with self._skipped.if_it_raises("the reference's line", next(iter(sites.values()))):
                lines = glue_lines(self._replay.runner, ids, sites, self._recording.locate)
        return {sites[tap]: line for tap, line in reversed(lines.items())}

    def _call_of(self, site: str) -> Source | None:
        callers = self._recording.callers
        return next((line for module, line in callers.items() if _is_within(site, module)), None)

    def _hedged(self, claim: Claim, fault: Local) -> Claim:
        """A mistake in a module with no tap can pass for one in the next. Only weights tell."""
        untapped = self._untapped.get(fault.tap)
        if not untapped or claim.weights or not claim.proof:
            return claim
        doubt = f"it may lie in {name_sites(untapped)}, which ran before it with no tap"
        return replace(claim, proof=claim.proof.doubted(doubt))

    def _faulty_calls(self, finding: Finding) -> list[str]:
        """Name the calls at fault, if one of them is not its module's first."""
        taps = [fault.tap for fault in self._faults if fault.site in finding.sites]
        if not any(Tap.parse(tap).step > 1 for tap in taps):
            return []
        return [f"The calls at fault are {', '.join(taps)}, where #2 marks a module's second call."]

    def _local_figures(self, finding: Finding) -> list[Figure]:
        near = (f for f in self._faults if any(_is_within(s, f.site) for s in finding.sites))
        return [fault.figure for fault in near if fault.figure][-1:]

    def _explain_modules(self) -> dict[str, list[Claim]]:
        """Start with the clearest faults. Try the rest again if something was learnt after them."""
        claims: dict[str, list[Claim]] = {}
        tried_at: dict[str, int] = {}
        faults = sorted(
            filter(self._recording.can_replay, self._faults), key=_severity, reverse=True
        )
        for fault in faults * 2:
            if not claims.get(fault.tap) and tried_at.get(fault.tap) != self._explainer.learnt:
                tried_at[fault.tap] = self._explainer.learnt
                with self._skipped.if_it_raises("every cause", fault.site):
                    replay = self._recording.replay(fault, self._probes[fault.tap])
                    claims[fault.tap] = self._explainer.explain(fault, replay)
        for fault in faults:
            if not claims.get(fault.tap) and (suspicion := self._explainer.suspicion(fault.site)):
                claims[fault.tap] = [suspicion]
        return claims

    def _explain_glue(self) -> dict[str, list[Claim]]:
        by_site: dict[str, list[Local]] = defaultdict(list)
        for fault in self._faults:
            if fault.glue and fault.state == "fault" and not self._recording.can_replay(fault):
                by_site[fault.site].append(fault)
        claims, modules = dict[str, Claim](), self._replay.runner.structure.modules
        for faults in by_site.values():
            probes = set.intersection(*(self._probes[fault.tap] for fault in faults))
            with self._skipped.if_it_raises("the causes in wiring", faults[0].site):
                claims |= explain_glue(faults, self._sides, probes)
                for fault in (fault for fault in faults if fault.role == "in"):
                    if claim := explain_sequence(fault, self._sides, modules, probes):
                        claims[fault.tap] = claim
        return {tap: [claim] for tap, claim in claims.items()}

    def _unexplained(self, faults: list[Local]) -> list[Finding]:
        original = {fault.tap: fault for fault in faults}
        groups: dict[tuple[str, str], list[Local]] = defaultdict(list)
        for fault in narrow(faults, self._sides, self._replay) if faults else []:
            groups[family(fault.site), fault.state].append(fault)
        findings = []
        for group in groups.values():
            group.sort(key=_severity, reverse=True)
            worst, advice = original[group[0].tap], None
            evidence: list[str] = []
            untapped = [name for fault in group for name in self._untapped.get(fault.tap, [])]
            if (
                worst.state == "fault"
                and self._recording.can_replay(worst)
                and not is_routing(worst)
            ):
                with self._skipped.if_it_raises("the pattern of the error", worst.site):
                    replay = self._recording.replay(worst, self._probes[worst.tap])
                    evidence, advice = clues(replay)
                    evidence += head_errors(replay, self._sides)
            rows = [
                self._audit_row(d)
                for d in self._differences
                if any(_is_within(d.weight, site) for site in (worst.site, *untapped))
            ]
            evidence += [f"{row.weight}: the candidate {row.difference}." for row in rows]
            if not rows and not worst.glue:
                evidence.append("Its weights were bound as the checkpoint holds them.")
            findings.append(unexplained_finding(group, evidence, advice, untapped))
        return findings

    def _audit_row(self, difference: Difference) -> AuditRow:
        name = difference.weight
        return AuditRow(
            weight=name,
            difference=difference.does.replace("{names}", "it"),
            unused=not self._audit.is_used(name),
            at_fault=any(
                _is_within(name, site)
                for fault in self._faults
                if not fault.glue
                for site in (fault.site, *self._untapped.get(fault.tap, []))
            ),
        )


def _severity(fault: Local) -> float:
    return fault.error / fault.limit


def _is_within(name: str, site: str) -> bool:
    return f"{name}.".startswith(f"{site}.")
