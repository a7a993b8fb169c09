"""What the last edit fixed, what remains and what is new."""

from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from maxparity.records.base import Record
from maxparity.records.sites import name_sites
from maxparity.records.verdict import Verdict, VerdictName
from maxparity.store.files import write_atomically
from maxparity.store.layout import HISTORY, WORK
from maxparity.verdict.run_results import RunResults

Fault = tuple[str, str]  # a site, or "" for a fault of serving, and a cause
_LABELS = {"fixed": "Fixed", "remaining": "Remains", "new": "New", "unchecked": "Not checked now"}


class FaultGroup(Record):
    cause: str
    sites: list[str]

    def __str__(self) -> str:
        return f"{self.cause} at {name_sites(self.sites)}" if self.sites else self.cause


class Changes(Record):
    previous: VerdictName
    fixed: list[FaultGroup]
    remaining: list[FaultGroup]
    new: list[FaultGroup]
    unchecked: list[FaultGroup]  # it was found before, and could not have been seen now

    @property
    def groups(self) -> dict[str, list[str]]:
        found = {label: getattr(self, name) for name, label in _LABELS.items()}
        return {label: list(map(str, changes)) for label, changes in found.items() if changes}


class _Past(Record):
    key: str  # of the candidate's dump, so it changes with each edit
    verdict: Verdict


class _History(Record):
    model: str
    latest: _Past
    before: _Past | None
    changes: Changes | None = None  # from the run before the latest, edited or not


def changes_since_last_edit(run: RunResults, verdict: Verdict) -> Changes | None:
    """Compare with the last different run of this model in `out`, and remember this one."""
    out, model = run.plan.out, run.plan.candidate.model.name
    old = _read(out)
    if run.comparison is None:
        if old:
            _write(out, old.model_copy(update={"changes": None}))
        return None
    now, before, changes = _Past(key=run.entries["dump_max"].key, verdict=verdict), None, None
    if old and old.model == model:
        before = old.before if old.latest.key == now.key else old.latest
        changes = _compare(old.latest.verdict, verdict, run)
    _write(out, _History(model=model, latest=now, before=before, changes=changes))
    return _compare(before.verdict, verdict, run) if before else None


def changes_since_last_run(out: Path) -> Changes | None:
    """Return None unless both the latest run in `out` and one before it compared the sides."""
    return history.changes if (history := _read(out)) else None


def _read(out: Path) -> _History | None:
    with suppress(FileNotFoundError, ValidationError):
        return _History.model_validate_json((out / WORK / HISTORY).read_bytes())
    return None


def _write(out: Path, history: _History) -> None:
    write_atomically(out / WORK / HISTORY, history.model_dump_json().encode())


def _compare(before: Verdict, after: Verdict, run: RunResults) -> Changes:
    assert run.comparison is not None
    old, new = _faults(before), _faults(after)
    unseen = [*run.comparison.hidden_sites, *run.comparison.unmatched]
    unseen += [site for concern in run.comparison.unknown_ops for site in concern.sites]
    vague = [site for site, cause in new if cause in ("unknown", "non_finite")]
    groups: dict[str, list[Fault]] = {name: [] for name in _LABELS}
    for site, cause in old:
        if (site, cause) in new:
            continue
        if not site:
            was_failed = [name for name, state in before.checked.items() if state == "failed"]
            is_seen = all(after.checked[name] != "skipped" for name in was_failed or ["server"])
            is_fixed = is_seen or after.verdict == "parity"
            groups["fixed" if is_fixed else "unchecked"].append((site, cause))
        elif any(_overlap(site, other) for other in unseen + vague):
            groups["unchecked"].append((site, cause))
        elif cause != "unknown" or not any(_overlap(site, other) for other, _ in new):
            groups["fixed"].append((site, cause))
    for site, cause in new:
        was_unexplained = any(c == "unknown" and _overlap(site, s) for s, c in old)
        is_known = (site, cause) in old or was_unexplained
        groups["remaining" if is_known else "new"].append((site, cause))
    return Changes(previous=before.verdict, **{k: _by_cause(v) for k, v in groups.items()})


def _faults(verdict: Verdict) -> list[Fault]:
    return [
        (site, f.cause) for f in verdict.findings for site in (not f.condition and f.sites) or [""]
    ]


def _overlap(a: str, b: str) -> bool:
    """Say whether two sites are one, or a sublayer and its projection."""
    return bool(a and b) and (a == b or b == a.rpartition(".")[0] or a == b.rpartition(".")[0])


def _by_cause(faults: list[Fault]) -> list[FaultGroup]:
    return [
        FaultGroup(cause=cause, sites=[site for site, other in faults if site and other == cause])
        for cause in dict.fromkeys(cause for _, cause in faults)
    ]
