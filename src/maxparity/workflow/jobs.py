"""The bodies of Snakemake's jobs. A failure that we can explain ends without a traceback."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from maxparity.errors import MaxparityError, StageError
from maxparity.plan.resources import CONSECUTIVE, CONSECUTIVE_COMPILED
from maxparity.plan.route import Route
from maxparity.records.results import Health, Preflight
from maxparity.records.verdict import Verdict
from maxparity.store.layout import VERDICT
from maxparity.workflow.build import build
from maxparity.workflow.folder import JobError, RunFolder


@contextmanager
def _explained(receipt: str | Path, log: Path) -> Iterator[None]:
    try:
        JobError.path(receipt).unlink(missing_ok=True)
        yield
    except (MaxparityError, OSError) as error:
        found = JobError(message=str(error), log=log, is_crash=isinstance(error, StageError))
        try:
            JobError.path(receipt).write_text(found.model_dump_json(), encoding="utf-8")
        except OSError:
            print(f"maxparity: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def run_stage(out: str, stage: str, receipt: str, log: str) -> None:
    plan = RunFolder(Path(out)).read_plan()
    route = Route(plan)
    with _explained(receipt, Path(log)):
        # On a cluster dump_reference starts before the gate, which a broken reference will close.
        if stage != "dump_reference" or _can_replay(route):
            build(plan, stage, Path(log))
    for later in _stages_after(route, stage) if plan.on_cluster else ():
        later_log = Path(log).with_name(f"{later}-{route.key(later)}.log")
        with _explained(receipt, later_log):
            build(plan, later, later_log)
    with _explained(receipt, Path(log)):
        Path(receipt).touch()


def _can_replay(route: Route) -> bool:
    health = route.result("check_reference", Health)
    return health.loads and not health.problems


def _stages_after(route: Route, stage: str) -> Iterator[str]:
    """Yield the MAX stages that can run in this stage's allocation."""
    plan = route.plan
    is_compiled = plan.traces and stage in CONSECUTIVE_COMPILED
    group = CONSECUTIVE_COMPILED if is_compiled else CONSECUTIVE
    later = group[group.index(stage) + 1 :] if stage in group else ()
    if stage == "preflight" and route.result("preflight", Preflight).untraced:
        later = ()  # this job has no GPU, and the others now need one
    stop = route.running("compare") if is_compiled else "compare"
    known = route.known_stages(lambda name: name != stop and route.entry(name).path.exists())
    return (name for name in known if name in later)


def run_report(out: str, log: str, target: str) -> None:
    from maxparity.report.write import write_reports  # noqa: PLC0415  # stages start without it

    folder = RunFolder(Path(out))
    cases = folder.case_folders().values()
    if not cases:
        with _explained(folder.last_words, Path(log)):
            folder.last_words.write_text(write_reports(folder.read_plan())[1], encoding="utf-8")
    verdicts = [case.out / VERDICT for case in cases or [folder]]
    if not all(path.exists() for path in verdicts):
        raise SystemExit(1)  # a case was refused, as the summary will say
    found = [Verdict.model_validate_json(path.read_bytes()) for path in verdicts]
    if not all(map(_GATES.get(target, bool), found)):
        raise SystemExit(1)


def _graph_is_right(verdict: Verdict) -> bool:
    states = verdict.checked
    return states.get("traced_graph") == "passed" and "failed" not in states.values()


_GATES: dict[str, Callable[[Verdict], bool]] = {
    "check": lambda verdict: verdict.verdict == "parity",
    "check_graph": _graph_is_right,
}
