"""What a stage's rule is made of."""

from collections.abc import Callable
from typing import Any

from snakemake.io import ancient

from maxparity.pipeline import resources
from maxparity.pipeline.protocol import STAGES
from maxparity.pipeline.route import Route
from maxparity.pipeline.workflow.session import Session


class StageRule:
    def __init__(self, session: Session, name: str) -> None:
        self._session, self._name = session, name
        self.receipt = str(session.base / "{run}" / f"{name}-{{key}}")
        self.log = str(session.base / "{run}" / "logs" / f"{name}-{{key}}.log")
        self.params = {"stage": name, "out": self._out}

    def input(self, *stages: str) -> Any:
        """Return what gives the receipts of those stages, as far as this run needs them."""

        def receipts(wildcards: Any) -> list[str]:
            case = self._session.owner(self._name, wildcards)
            return [str(case.receipt(s)) for s in case.route.needs(self._name) if s in stages]

        return ancient(receipts)  # keys decide what is stale

    @property
    def resources(self) -> dict[str, Any]:
        name, stage = self._name, STAGES[self._name]
        if not self._session.on_cluster:
            return {"max_processes": int(resources.runs_a_candidate(stage))}

        def of(ask: Callable[[Route, int], Any]) -> Callable[[Any, int], Any]:
            return lambda wildcards, attempt: ask(
                self._session.owner(name, wildcards).route, attempt
            )

        return {
            "mem_mb": of(lambda route, n: resources.memory_mb(route.plan, stage, n)),
            "runtime": of(
                lambda route, n: resources.minutes(route.plan, stage, route.runner(name), n)
            ),
            "cpus_per_task": of(lambda route, _: resources.cpus(route.plan)),
            "gres": of(lambda route, _: resources.gres(route.plan, stage, route.runner(name))),
        }

    def _out(self, wildcards: Any) -> str:
        """Give a job the folder that holds its plan."""
        return str(self._session.owner(self._name, wildcards).folder.out)
