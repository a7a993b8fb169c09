"""The Snakefile's view of a run.

Reading the Snakefile changes nothing. The run is planned when Snakemake first asks for a target's
inputs, and by then it is known whether the run is a real one.
"""

import atexit
import shutil
import signal
import sys
import tempfile
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn

from snakemake.io import ancient, report

from maxparity.errors import InputError, MaxparityError
from maxparity.pipeline.log import say
from maxparity.pipeline.route import Goal, Stage
from maxparity.pipeline.workers.calling import Pool
from maxparity.pipeline.workers.pool import ProcessPool
from maxparity.pipeline.workflow import jobs, resources
from maxparity.pipeline.workflow.case import Case
from maxparity.pipeline.workflow.ending import ClusterErrors, end_run, end_sheet
from maxparity.pipeline.workflow.folder import RunFolder
from maxparity.pipeline.workflow.invocation import Invocation
from maxparity.pipeline.workflow.launch import HOSTED, Hosted
from maxparity.pipeline.workflow.planning import Planner
from maxparity.plan.settings.config import parse_config
from maxparity.store import layout
from maxparity.store.checkpoints.models import NotCachedError, no_downloads
from maxparity.store.digests import digest_value

ONLY = ""  # the name of the case when there is no sheet
REAL = "run"  # the folder of a real run's receipts. Any other has its own, and so leaves it alone
# Snakemake reads braces and angle brackets in a path, so it is given none of the user's.
RECEIPTS = Path(".snakemake/maxparity")
CAPTIONS = Path(__file__).with_name("captions")


def open_session(workflow: Any, config: Mapping[str, Any], goals: Mapping[str, Goal]) -> "Session":
    if hosted := HOSTED.get():
        return HostedSession(hosted, goals)
    try:
        return CommandSession(Invocation(workflow, config), goals)
    except InputError as error:
        _exit(error)


class Session:
    """What the rules are made of."""

    is_module = False
    on_cluster = False

    def __init__(self, goals: Mapping[str, Goal], out: str, pool: Pool) -> None:
        self._goals, self._pool = goals, pool
        self._cases: dict[str, Case] = {}
        self._run = ""
        self.base = RECEIPTS / digest_value(out)[:8]
        self.stages = list({s.name: s for goal in goals.values() for s in goal.stages}.values())

    def needs(self, stage: Stage) -> Any:
        def receipts(wildcards: Any) -> list[str]:
            case = self._owner(stage.name, wildcards.key)
            return [str(case.receipt(name)) for name in case.route.needs(stage.name)]

        return ancient(receipts)  # keys decide what is stale

    def resources(self, stage: Stage) -> dict[str, Any]:
        if not self.on_cluster:
            return {"max_processes": int(resources.runs_a_candidate(stage))}

        def of(ask: resources.Ask) -> Callable[[Any, int], Any]:
            return lambda wildcards, attempt: ask(
                self._owner(stage.name, wildcards.key).route, stage, attempt
            )

        return {name: of(ask) for name, ask in resources.ON_A_CLUSTER.items()}

    def evidence(self, target: str = "") -> Callable[[Any], list[str]]:
        """Return what gives the inputs of a report. It is asked again after each checkpoint."""

        def receipts(wildcards: Any) -> list[str]:
            self._begin(target)
            name = wildcards.get("case", ONLY)
            if name in self._cases:
                return [*self._receipts(self._cases[name]), *self._other_inputs()]
            reports = [str(self.base / self._run / f"report_of-{case}") for case in self._cases]
            return [*reports, *self._other_inputs()]

        return receipts

    def outputs(self) -> list[str]:
        """With no output, a report always runs, and Snakemake deletes none of its files."""
        return []

    def run_stage(self, stage: str, key: str, log: str) -> Exception | None:
        case = self._owner(stage, key)
        if ONLY in self._cases and (error := case.error()):
            jobs.skip_stage(case, stage, error)
            return None
        return jobs.run_stage(case, stage, Path(log).resolve(), self._pool)

    def run_case_report(self, name: str, log: str) -> None:
        jobs.run_report(self._cases[name], Path(log).resolve())

    def run_target(self, target: str, log: str) -> None:
        pass

    def start(self) -> None:
        pass

    def finish(self) -> None:
        pass

    def _begin(self, target: str) -> None:
        pass

    def _receipts(self, case: Case) -> list[str]:
        case.settle()
        return [str(case.receipt(stage)) for stage in case.wanted()]

    def _other_inputs(self) -> list[str]:
        return []

    def _owner(self, stage: str, key: str) -> Case:
        """Cases that share a key share its job, and the first of them lends its plan."""
        self._begin("")
        cases = [case for case in self._cases.values() if case.has_key(stage, key)]
        return next((case for case in cases if stage in case.route.stages()), cases[0])

    def _make_receipts(self, run: str, logs: Path | None) -> Path:
        self._run, folder = run, self.base / run
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        if logs:
            logs.mkdir(parents=True, exist_ok=True)
            (folder / "logs").symlink_to(logs)
        return folder


class HostedSession(Session):
    """A program has planned the run, lends its workers, and writes the reports itself."""

    def __init__(self, hosted: Hosted, goals: Mapping[str, Goal]) -> None:
        super().__init__(goals, uuid.uuid4().hex, hosted.pool)
        self._hosted, plan = hosted, hosted.plan
        hosted.held.callback(shutil.rmtree, self.base, ignore_errors=True)
        receipts = self._make_receipts(REAL, RunFolder(plan.out).logs)
        self._cases[ONLY] = Case(plan, goals[plan.goal], receipts)
        hosted.stages = goals[plan.goal].stages
        RunFolder(plan.out).report_error.unlink(missing_ok=True)

    def run_stage(self, stage: str, key: str, log: str) -> Exception | None:
        self._hosted.error = super().run_stage(stage, key, log) or self._hosted.error
        return self._hosted.error

    def _receipts(self, case: Case) -> list[str]:
        case.settle()
        names = list(case.route.protocol)
        allowed = names[: names.index(self._hosted.until) + 1] if self._hosted.until else names
        return [str(case.receipt(stage)) for stage in case.wanted() if stage in allowed]


class CommandSession(Session):
    """The `snakemake` command, or a job that it has started in another process."""

    def __init__(self, called: Invocation, goals: Mapping[str, Goal]) -> None:
        out = parse_config({"out": called.settings.get("out")}).out
        is_job = not called.workflow.is_main_process
        self._workers = ProcessPool(lambda _: called.is_abandoned(), looks_ahead=not is_job)
        super().__init__(goals, out, self._workers)
        self._called, self._held, self._folder = (
            called,
            ExitStack(),
            RunFolder(layout.user_path(out)),
        )
        self._files = [Path(out).expanduser() / name for name in called.output_names()]
        self._refused: dict[str, str] = {}
        self._has_hooks, self._has_failed = False, False
        self._cluster_errors = ClusterErrors()
        self.is_module, self.on_cluster = called.is_module, called.on_cluster
        if not self.is_module:  # Snakemake takes this only while it reads the Snakefile
            called.workflow.report(str(CAPTIONS / "workflow.rst"))

    def outputs(self) -> list[str]:
        """The rules of another workflow depend on the files."""
        return list(map(_marked, self._files)) if self.is_module else []

    def run_target(self, target: str, log: str) -> None:
        self._workers.close()
        if ONLY in self._cases:
            self.run_case_report(ONLY, log)
        elif self.is_module:
            end_sheet(self._folder, self._cases, self._refused)
        is_whole = len(self._cases) >= len(self._folder.case_folders())
        if not (is_whole and all(jobs.passes(case, target) for case in self._cases.values())):
            self._has_failed = True
            if not self._has_hooks:
                raise MaxparityError(f"{target} did not pass. maxparity says why at the end.")

    def start(self) -> None:
        """Set up what is ours to decide only when no other workflow includes this one."""
        if self._called.workflow.non_local_exec and not self.on_cluster:
            _exit(InputError("Choose a cluster's executor with --profile or --executor."))
        signal.signal(signal.SIGTERM, self._stop)  # Snakemake would wait for the running jobs
        self._has_hooks = self._called.is_whole_workflow

    def finish(self) -> None:
        """A job that failed would have Snakemake print a traceback, above our own message."""
        if self._has_failed:
            raise SystemExit(1)

    def _stop(self, *_: object) -> None:
        self._workers.close()
        raise KeyboardInterrupt

    def _begin(self, target: str) -> None:
        if self._run:
            return
        called = self._called
        atexit.register(self._held.close)
        self._held.callback(self._workers.close)
        if called.is_real:
            signal.signal(signal.SIGINT, self._stop)
        if not called.workflow.is_main_process:  # it takes the plans as they were submitted
            self._run = REAL
            self._open(self._folder)
        elif called.is_real:
            self._begin_real(target)
        else:
            self._begin_dry(target)

    def _begin_real(self, target: str) -> None:
        self._plan(self._folder, target, self._held)
        (self._make_receipts(REAL, self._folder.logs) / "id").write_text(uuid.uuid4().hex, "utf-8")
        self._open(self._folder)
        if self.on_cluster:
            self._held.enter_context(self._cluster_errors.listening())
        atexit.register(self._tell)

    def _begin_dry(self, target: str) -> None:
        folder = RunFolder(Path(self._held.enter_context(tempfile.TemporaryDirectory())))
        with no_downloads():
            self._plan(folder, target, None)
        for name, reason in self._refused.items():
            say("dry run", f"The case {name} is refused. {reason}")
        if self._called.makes_own_report:  # Snakemake has the times of the last run's receipts
            self._run = REAL
        else:
            receipts = self._make_receipts(f"dry-{uuid.uuid4().hex[:8]}", None)
            self._held.callback(shutil.rmtree, receipts, ignore_errors=True)
        self._open(folder)

    def _plan(self, folder: RunFolder, target: str, held: ExitStack | None) -> None:
        targets = {target, *self._called.targets}
        planner = Planner(folder, targets, self.on_cluster, held, self._refused)
        try:
            planner.plan(self._called.settings, self._called.origins())
        except NotCachedError as error:
            say("dry run", f"{error} Only a real run downloads it, so no stage can be listed yet.")
        except (MaxparityError, OSError) as error:
            _exit(error)

    def _open(self, folder: RunFolder) -> None:
        for name, own in (folder.case_folders() or {ONLY: folder}).items():
            if own.plan.exists():
                plan = own.read_plan()
                self._cases[name] = Case(plan, self._goals[plan.goal], self.base / self._run)

    def _receipts(self, case: Case) -> list[str]:
        if self._called.makes_own_report and not self._called.is_real:
            return [str(case.receipt(stage)) for stage in case.wanted()]
        return super()._receipts(case)

    def _other_inputs(self) -> list[str]:
        if self.is_module:  # being new, it has the report run though its outputs are there
            return [str(file) for file in (self.base / self._run).glob("id")]
        if self._called.makes_own_report:
            return [_marked(file) for file in self._files if file.exists()]
        return []

    def _tell(self) -> None:
        sys.stderr.flush()
        if ONLY in self._cases:
            end_run(self._cases[ONLY], self._cluster_errors)
        else:
            print(f"\n{end_sheet(self._folder, self._cases, self._refused)}", flush=True)
            self._cluster_errors.tell()


def _marked(path: Path) -> Any:
    """Mark a file for Snakemake's own report."""
    caption = str(CAPTIONS / f"{path.name}.rst")
    return report(str(path), caption=caption, category="maxparity", labels={"File": path.name})


def _exit(error: Exception) -> NoReturn:
    print(f"maxparity: {error}", file=sys.stderr)
    raise SystemExit(2)
