"""The bodies of Snakemake's jobs. A failure that we can explain ends without a traceback."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from maxparity.errors import MaxparityError, OutOfMemory, StageError
from maxparity.pipeline.build import build
from maxparity.pipeline.protocol import STAGES
from maxparity.pipeline.route import Route
from maxparity.pipeline.workers.processes import ChildProcesses, Launch, launch_alone
from maxparity.pipeline.workers.worker import Order
from maxparity.pipeline.workflow.folder import JobError, RunFolder
from maxparity.records.plan import Plan
from maxparity.records.results import Health
from maxparity.records.verdict import Verdict
from maxparity.store.layout import VERDICT


@contextmanager
def _explained(receipt: str | Path, log: Path) -> Iterator[None]:
    try:
        JobError.path(receipt).unlink(missing_ok=True)
        yield
    except (MaxparityError, OSError) as error:
        is_crash, lacked = isinstance(error, StageError), isinstance(error, OutOfMemory)
        found = JobError(message=str(error), log=log, is_crash=is_crash, lacked_memory=lacked)
        try:
            found.write(receipt)
        except OSError:
            print(f"maxparity: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def run_stage(out: str, stage: str, receipt: str, log: str, launch: Launch = launch_alone) -> int:
    plan, own_log = RunFolder(Path(out)).read_plan(), Path(log).resolve()
    built = {stage}
    with _explained(receipt, own_log):
        runner = Route(plan).runner(stage)
        # On a cluster dump_reference starts before the gate, which a broken reference will close.
        if stage != "dump_reference" or _can_replay(plan):
            build(plan, stage, own_log, ChildProcesses(stage, own_log, launch))
    while plan.on_cluster and STAGES[stage].leads and (later := _next_in_job(plan, runner, built)):
        later_log = own_log.with_name(f"{later}-{Route(plan).key(later)}.log")
        with _explained(receipt, later_log):
            build(plan, later, later_log)
        built.add(later)
    with _explained(receipt, own_log):
        Path(receipt).touch()
    return 0


def run_step(order: str, launch: Launch = launch_alone) -> int:
    return launch(Order.model_validate_json(order), lambda: None)


def _can_replay(plan: Plan) -> bool:
    health = Route(plan).result("check_reference", Health)
    return health.loads and not health.problems


def _next_in_job(plan: Plan, runner: str, built: set[str]) -> str | None:
    """Name a stage that can use this job's allocation, so that it need not queue for its own."""
    route = Route(plan)
    suits = (s for s in route.ready() if STAGES[s].follows and s not in built)
    return next((s for s in suits if route.runner(s) == runner), None)


def run_report(out: str, log: str, target: str, **_: Launch) -> int:
    from maxparity.report.goals import write_goal  # stages start without it

    folder = RunFolder(Path(out))
    cases = folder.case_folders().values()
    if not cases:
        with _explained(folder.last_words, Path(log)):
            words = write_goal(folder.read_plan())
            folder.last_words.write_text(words, encoding="utf-8")
            Path(log).write_text(words, encoding="utf-8")
    if target == "config_sweep":
        return 0
    verdicts = [case.out / VERDICT for case in cases or [folder]]
    if not all(path.exists() for path in verdicts):
        return 1  # a case was refused, as the summary will say
    found = [Verdict.model_validate_json(path.read_bytes()) for path in verdicts]
    shut = {gate for verdict in found for gate, passes in verdict.gates.items() if not passes}
    return 1 if target in shut else 0


# Each returns its exit status.
JOBS: dict[str, Callable[..., int]] = {"stage": run_stage, "report": run_report, "step": run_step}
