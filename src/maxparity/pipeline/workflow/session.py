"""What the Snakefile makes its rules from."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from snakemake.io import ancient
from snakemake.resources import Resources

from maxparity.pipeline.route import Goal, Stage
from maxparity.pipeline.workers.calling import Pool
from maxparity.pipeline.workflow import jobs, resources
from maxparity.pipeline.workflow.case import Case
from maxparity.store.digests import digest_value

ONLY = ""  # the name of the case when there is no sheet
REAL = "run"  # the folder of a real run's receipts. Any other has its own, and so leaves it alone
# Snakemake reads braces and angle brackets in a path, so it is given none of the user's.
RECEIPTS = Path(".snakemake/maxparity")


class Session(ABC):
    """The cases of one run. `snakemake` begins one kind of session, and a program another."""

    is_module = False
    on_cluster = False
    default_resources: Resources  # the user's, on a cluster

    def __init__(self, out: str, pool: Pool) -> None:
        self.goals: Mapping[str, Goal] = {}  # the Snakefile names them
        self._pool = pool
        self._cases: dict[str, Case] = {}
        self._run = ""
        self.base = RECEIPTS / digest_value(out)[:8]

    @property
    def stages(self) -> list[Stage]:
        return list({s.name: s for goal in self.goals.values() for s in goal.stages}.values())

    def needs(self, stage: Stage) -> Any:
        def receipts(wildcards: Any) -> list[str]:
            case = self._owner(stage.name, wildcards.key)
            return [str(case.receipt(name)) for name in case.route.needs(stage.name)]

        return ancient(receipts)  # keys decide what is stale

    def resources(self, stage: Stage) -> dict[str, Any]:
        if not self.on_cluster:
            return {"max_processes": int(resources.runs_a_candidate(stage))}

        def of(name: str, ask: resources.Ask) -> Callable[..., Any]:
            def value(wildcards: Any, **job: Any) -> Any:
                own = ask(self._owner(stage.name, wildcards.key).route, stage, job["attempt"])
                if not name.startswith("slurm_"):
                    return own
                # A rule's resource hides the user's default, even where it is None.
                default = self.default_resources.get(name).evaluate(wildcards, **job).value
                if name == "slurm_extra" and own and default:
                    return f"{default} {own}"
                return own or default

            return value

        return {name: of(name, ask) for name, ask in resources.ON_A_CLUSTER.items()}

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

    def shown_files(self) -> list[str]:
        """List the files that Snakemake's own report is to hold."""
        return []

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

    @abstractmethod
    def run_target(self, target: str, log: str) -> None: ...

    @abstractmethod
    def _begin(self, target: str) -> None:
        """Fill in the cases, unless that is done."""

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
