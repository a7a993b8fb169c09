"""The stages that one run takes, and their keys.

A key digests everything that can change a stage's output, and no path or time. Later keys
derive from earlier ones and from the results at the checkpoints.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from maxparity.errors import DamagedEntryError
from maxparity.pipeline.protocol import OF_A_SWEEP, STAGES
from maxparity.plan.compiling import settled
from maxparity.records.base import FORMAT, Record, RunnerName
from maxparity.records.plan import Plan
from maxparity.records.results import Preflight
from maxparity.store.digests import digest_value
from maxparity.store.entries import Entry
from maxparity.store.layout import STORED_AS, TRACED_AS
from maxparity.store.tables import R, read_result

T = TypeVar("T")


class Pending(Exception):
    """The answer depends on a stage that has not finished."""


class Route:
    def __init__(self, plan: Plan, is_done: Callable[[str], bool] | None = None) -> None:
        """By default a stage is done if the store holds it."""
        self.submitted: Plan = plan
        self._is_done = is_done or self._is_stored
        self._settled: Plan | None = None
        self._inputs: dict[str, dict[str, Any]] = {}
        self._results: dict[str, Record] = {}
        self._runs: dict[str, bool] = {}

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
        if stage not in self._runs:
            is_wanted = self.submitted.goal != "config_sweep" or stage in OF_A_SWEEP
            self._runs[stage] = is_wanted and STAGES[stage].when(self)
        return self._runs[stage]

    def known(self) -> list[str]:
        """List the stages that the results so far lead to."""
        found = []
        for name in STAGES:
            with suppress(Pending):
                found += [name] if self.runs(name) else []
        return found

    def stages(self) -> list[str]:
        """List those of them that store an entry."""
        return [name for name in self.known() if STAGES[name].steps]

    def ready(self) -> list[str]:
        """List those that can start now."""
        return [name for name in self.stages() if not self.is_done(name) and self.is_ready(name)]

    def whole(self) -> list[str]:
        """List the stages of a finished run. It raises if any path is still to be chosen."""
        return [name for name, stage in STAGES.items() if self.runs(name) and stage.steps]

    def is_ready(self, stage: str) -> bool:
        return all(map(self.is_done, self.needs(stage)))

    def is_done(self, stage: str) -> bool:
        return self._is_done(stage) if STAGES[stage].steps else self.is_ready(stage)

    def needs(self, stage: str) -> list[str]:
        return [*STAGES[stage].reads(self), *STAGES[stage].after(self)]

    def running(self, stage: str) -> str:
        """Name the stage that does that work for the model that really runs."""
        compiled = {base: name for name, base in STORED_AS.items()}
        return compiled[stage] if self.plan.traces else stage

    def runner(self, stage: str) -> RunnerName:
        return STAGES[stage].runner(self)

    def folders(self, stage: str) -> dict[str, Path]:
        """Return the entries before a stage. A compiled one goes by its usual name."""
        names = self._upstream(stage)
        return as_seen({name: self.entry(name).path for name in names if STAGES[name].steps})

    def result(self, stage: str, kind: type[R]) -> R:
        if stage not in self._results:
            if not self.is_done(stage):
                raise Pending(stage)
            self._results[stage] = read_result(self.entry(stage).path, kind)
        return cast(R, self._results[stage])

    def entry(self, stage: str) -> Entry:
        return Entry(self.submitted.store, stage, self.key(stage))

    def key(self, stage: str) -> str:
        return digest_value(self.inputs(stage))[:32]

    def inputs(self, name: str) -> dict[str, Any]:
        if name not in self._inputs:
            stage = STAGES[name]
            own = {"stage": name, "format": FORMAT, "code": self.submitted.code[stage.module]}
            earlier = {read: self.key(read) for read in stage.reads(self)}
            self._inputs[name] = own | earlier | stage.key(self)
        return self._inputs[name]

    def _upstream(self, stage: str) -> set[str]:
        return {name for needed in self.needs(stage) for name in (needed, *self._upstream(needed))}

    def _is_stored(self, stage: str) -> bool:
        with suppress(DamagedEntryError):
            return self.entry(stage).verify()
        return False


def as_seen(entries: Mapping[str, T]) -> dict[str, T]:
    """Give each compiled stage its usual name, and the traced one that it hides a new one."""
    hidden = {STORED_AS[name]: name for name in entries if name in STORED_AS}
    traced = {TRACED_AS[base]: entries[base] for base in hidden if base in entries}
    return {**entries, **traced, **{base: entries[name] for base, name in hidden.items()}}
