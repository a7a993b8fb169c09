"""What a stage declares, and the stages that one run takes, with their keys.

A key digests everything that can change a stage's output, and no path or time. Later keys
derive from earlier ones and from earlier results.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

from maxparity.errors import DamagedEntryError
from maxparity.pipeline.job import Job
from maxparity.pipeline.workers.calling import Workers
from maxparity.pipeline.workers.remote import Side
from maxparity.plan.compiling import settled
from maxparity.records.base import FORMAT, Record, RunnerName
from maxparity.records.plan import Plan
from maxparity.records.results import Preflight
from maxparity.store.digests import digest_value
from maxparity.store.entries import Entry
from maxparity.store.tables import R, read_result

T = TypeVar("T")
Chosen: TypeAlias = T | Callable[["Route"], T]  # a value, or a function that chooses it


class Pending(Exception):
    """The answer depends on a stage that has not finished."""


@dataclass(frozen=True)
class Stage:
    name: str
    run: Callable[[Job, Workers], None]  # the key digests its module, and all that it imports
    when: Chosen[bool] = True
    # The name under which it reads each earlier stage. Their keys are part of its own.
    inputs: Chosen[Mapping[str, str]] = field(default_factory=dict)
    after: Chosen[Sequence[str]] = ()  # stages that it only waits for
    key: Callable[["Route"], dict[str, Any]] = lambda _: {}  # all else that can change its output
    runner: Chosen[RunnerName] = lambda route: route.plan.runner
    holds: Side = "reference"  # whose model decides the memory and the GPUs that it asks for
    compiles: int = 1  # at most, if its runner compiles
    rule: str | None = None  # its name in Snakemake, if a target has its own


@dataclass(frozen=True)
class Goal:
    """What a run is for."""

    stages: Sequence[Stage]
    write: Callable[["Route"], str]  # writes the outputs, and returns the text for the terminal


class Route:
    def __init__(
        self, plan: Plan, stages: Sequence[Stage], is_done: Callable[[str], bool] | None = None
    ) -> None:
        """By default a stage is done if the store holds it."""
        self.submitted: Plan = plan
        self.protocol = {stage.name: stage for stage in stages}
        self.is_done = is_done or self._is_stored
        self._settled: Plan | None = None
        self._keyed: dict[str, dict[str, Any]] = {}
        self._keys: dict[str, str] = {}
        self._results: dict[str, Record] = {}

    @property
    def settled(self) -> Plan:
        """The plan, with what preflight found."""
        self._settled = self._settled or settled(
            self.submitted, self.result("preflight", Preflight)
        )
        return self._settled

    @property
    def plan(self) -> Plan:
        """The settled plan, or until preflight is done, the submitted one."""
        with suppress(Pending):
            return self.settled
        return self.submitted

    def runs(self, stage: str) -> bool:
        return stage in self.protocol and self._choose(self.protocol[stage].when)

    def stages(self) -> list[str]:
        """List the stages that the results so far lead to."""
        found = []
        for name in self.protocol:
            with suppress(Pending):
                if self.runs(name) and self.key(name):
                    found.append(name)
        return found

    def whole(self) -> list[str]:
        """List the stages of a finished run. It raises if any is still to come."""
        names = [name for name in self.protocol if self.runs(name)]
        for name in names:
            if not self.is_done(name):
                raise Pending(name)
        return names

    def inputs(self, stage: str) -> Mapping[str, str]:
        return self._choose(self.protocol[stage].inputs)

    def needs(self, stage: str) -> list[str]:
        return [*self.inputs(stage).values(), *self._choose(self.protocol[stage].after)]

    def is_ready(self, stage: str) -> bool:
        return all(map(self.is_done, self.needs(stage)))

    def runner(self, stage: str) -> RunnerName:
        return self._choose(self.protocol[stage].runner)

    def result(self, stage: str, kind: type[R]) -> R:
        if stage not in self._results:
            if not self.is_done(stage):
                raise Pending(stage)
            self._results[stage] = read_result(self.entry(stage).path, kind)
        return cast(R, self._results[stage])

    def entry(self, stage: str) -> Entry:
        return Entry(self.submitted.store, stage, self.key(stage))

    def key(self, stage: str) -> str:
        if stage not in self._keys:
            self._keys[stage] = digest_value(self.keyed(stage))[:32]
        return self._keys[stage]

    def keyed(self, name: str) -> dict[str, Any]:
        """Return all that a stage's key digests."""
        if name not in self._keyed:
            stage = self.protocol[name]
            code = self.submitted.code[stage.run.__module__]
            own = {"stage": name, "format": FORMAT, "code": code}
            earlier = {read: self.key(read) for read in self.inputs(name).values()}
            self._keyed[name] = own | earlier | stage.key(self)
        return self._keyed[name]

    def job(self, stage: str, folder: Path, scratch: Path) -> Job:
        """preflight is given the plan as it was submitted, even if the store has its result."""
        found = None
        if stage != "preflight" and self.is_done("preflight"):
            found = self.result("preflight", Preflight)
        return Job(
            stage=stage,
            plan=self.settled if found else self.submitted,
            runner=self.runner(stage),
            inputs={role: self.entry(name).path for role, name in self.inputs(stage).items()},
            folder=folder,
            scratch=scratch,
            module_api=found.module_api if found else None,
        )

    def _choose(self, chosen: Chosen[T]) -> T:
        return chosen(self) if callable(chosen) else chosen

    def _is_stored(self, stage: str) -> bool:
        with suppress(DamagedEntryError):
            return self.entry(stage).verify()
        return False
