"""What the last edit fixed, what remains and what is new."""

from contextlib import suppress
from dataclasses import dataclass

from pydantic import ValidationError

from maxparity.checks.evidence import Evidence
from maxparity.records.base import Record
from maxparity.records.naming import name_sites
from maxparity.records.verdict import Verdict
from maxparity.store.digests import write_atomically
from maxparity.store.layout import HISTORY, WORK

Fault = tuple[str, str]  # a site, or "" for a fault of serving, and a cause


class _Past(Record):
    key: str  # of the candidate's dump, so it changes with each edit
    verdict: Verdict


class _History(Record):
    model: str
    latest: _Past
    before: _Past | None


@dataclass(frozen=True)
class Changes:
    previous: str  # the verdict before the edit
    groups: dict[str, list[str]]  # "Fixed", "Remains", "New" or "Not checked now" -> faults


def changes_since_last_edit(evidence: Evidence, verdict: Verdict) -> Changes | None:
    """Compare with the last different run of this model in `out`, and remember this one."""
    if evidence.comparison is None:
        return None
    path, model = evidence.plan.out / WORK / HISTORY, evidence.plan.candidate.model.name
    now, before = _Past(key=evidence.entries["dump_max"].key, verdict=verdict), None
    with suppress(FileNotFoundError, ValidationError):
        history = _History.model_validate_json(path.read_bytes())
        if history.model == model:
            before = history.before if history.latest.key == now.key else history.latest
    write_atomically(
        path, _History(model=model, latest=now, before=before).model_dump_json().encode()
    )
    return _compare(before.verdict, verdict, evidence) if before else None


def _compare(before: Verdict, after: Verdict, evidence: Evidence) -> Changes:
    assert evidence.comparison is not None
    old, new = _faults(before), _faults(after)
    unseen = [*evidence.comparison.hidden_sites, *evidence.comparison.unmatched]
    unseen += [site for concern in evidence.comparison.unknown_ops for site in concern.sites]
    vague = [site for site, cause in new if cause in ("unknown", "non_finite")]
    groups: dict[str, list[Fault]] = {"Fixed": [], "Remains": [], "New": [], "Not checked now": []}
    for site, cause in old:
        if (site, cause) in new:
            continue
        if not site:
            was_failed = [name for name, state in before.checked.items() if state == "failed"]
            is_seen = all(after.checked[name] != "skipped" for name in was_failed or ["server"])
            groups["Fixed" if is_seen or after.verdict == "parity" else "Not checked now"].append(
                (site, cause)
            )
        elif any(_overlap(site, other) for other in unseen + vague):
            groups["Not checked now"].append((site, cause))
        elif cause != "unknown" or not any(_overlap(site, other) for other, _ in new):
            groups["Fixed"].append((site, cause))
    for site, cause in new:
        was_unexplained = any(c == "unknown" and _overlap(site, s) for s, c in old)
        groups["Remains" if (site, cause) in old or was_unexplained else "New"].append(
            (site, cause)
        )
    return Changes(before.verdict, {k: _describe(faults) for k, faults in groups.items() if faults})


def _faults(verdict: Verdict) -> list[Fault]:
    return [
        (site, f.cause) for f in verdict.findings for site in (not f.condition and f.sites) or [""]
    ]


def _overlap(a: str, b: str) -> bool:
    """Say whether two sites are one, or a sublayer and its projection."""
    return bool(a and b) and (a == b or b == a.rpartition(".")[0] or a == b.rpartition(".")[0])


def _describe(faults: list[Fault]) -> list[str]:
    causes = dict.fromkeys(cause for _, cause in faults)
    where = {cause: name_sites(s for s, c in faults if c == cause and s) for cause in causes}
    return [f"{cause} at {sites}" if sites else cause for cause, sites in where.items()]
