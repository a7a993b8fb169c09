"""Each stage's key, and the path that a run takes through the stages.

A key digests everything that can change a stage's output, and no path or time. Later keys
derive from earlier ones and from the results at the checkpoints.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from maxparity.records.plan import Environment, Plan
from maxparity.records.results import Comparison, Health, Preflight, Validation
from maxparity.store.digests import digest_file, digest_value
from maxparity.store.entries import FORMAT, Entry
from maxparity.store.tables import R, read_result

NEEDS = {
    "preflight": [],
    "check_reference": ["preflight"],
    "validate_comparator": ["preflight"],
    "gate": ["check_reference", "validate_comparator"],
    "dump_reference": ["gate"],
    "dump_max": ["gate"],
    "compare": ["dump_reference", "dump_max"],
    "fork": ["compare"],
    "bisect": ["fork"],
    "serve_check": ["fork"],
}
FORKS = ("gate", "fork")  # they only choose a path, and store nothing


class Route:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._inputs: dict[str, dict[str, Any]] = {}

    def stages(self) -> Iterator[str]:
        """Yield the run's stages. Each must be in the store before the next is asked for."""
        yield from ("preflight", "check_reference", "validate_comparator")
        if self.gate_is_open():
            yield from ("dump_reference", "dump_max", "compare")
            yield self.branch()

    def gate_is_open(self) -> bool:
        healthy = not self.result("check_reference", Health).problems
        return healthy and self.result("validate_comparator", Validation).passed

    def branch(self) -> str:
        return "bisect" if self.result("compare", Comparison).faults else "serve_check"

    def result(self, stage: str, kind: type[R]) -> R:
        return read_result(self.entry(stage).path, kind)

    def entry(self, stage: str) -> Entry:
        return Entry(self.plan.store, stage, self.key(stage))

    def key(self, stage: str) -> str:
        return digest_value(self.inputs(stage))[:32]

    def inputs(self, stage: str) -> dict[str, Any]:
        if stage not in self._inputs:
            own = {"stage": stage, "format": FORMAT, "code": self.plan.code.get(stage)}
            self._inputs[stage] = own | self._describe(stage)
        return self._inputs[stage]

    def _describe(self, stage: str) -> dict[str, Any]:
        plan, candidate = self.plan, self.plan.candidate
        match stage:
            case "preflight":
                return {"candidate": self._candidate(), "runtime": self._runtime()}
            case "check_reference":
                return {
                    "model": plan.reference.model.files,
                    "reference": self._reference(),
                    "prompts": digest_value([prompt.model_dump() for prompt in plan.prompts]),
                    "lengths": [plan.filler_probes, candidate.max_length],
                    "check_text": plan.check_text,
                }
            case "validate_comparator":
                return {
                    "control": plan.control.files,
                    "module_api": self.result("preflight", Preflight).module_api,
                    "reference": self._reference(),
                    "runtime": self._runtime(),
                }
            case "dump_reference":
                return self._keys("check_reference") | {"arithmetic": candidate.arithmetic}
            case "dump_max":
                return self._keys("check_reference", "preflight") | {"imports": self._imports()}
            case "bisect" | "serve_check":
                return self._keys("compare")
        return self._keys(*NEEDS[stage])

    def _keys(self, *stages: str) -> dict[str, Any]:
        return {stage: self.key(stage) for stage in stages}

    def _reference(self) -> dict[str, Any]:
        reference = self.plan.reference
        return {
            **_libraries(reference.environment),
            "attention": reference.attention,
            "devices": reference.devices,
            "hardware": self.plan.hardware,
        }

    def _runtime(self) -> dict[str, Any]:
        candidate = self.plan.candidate
        return {
            **_libraries(candidate.environment),
            **candidate.model_dump(include={"backend", "devices", "encoding", "arithmetic"}),
            "hardware": self.plan.hardware,
            "settings": self.plan.settings,
        }

    def _candidate(self) -> dict[str, Any]:
        candidate = self.plan.candidate
        return {
            "model": candidate.model.files,
            "port": candidate.port and candidate.port.model_dump(include={"digest", "variables"}),
            "max_args": candidate.max_args | candidate.max_arg_files,
            "max_length": candidate.max_length,
            "attention": candidate.attention,
        }

    def _imports(self) -> list[str | None]:
        """Digest the code that the port imports from outside its snapshot, as it is now."""
        paths = map(Path, self.result("preflight", Preflight).outside_sources)
        return [digest_file(path) if path.is_file() else None for path in paths]


def _libraries(environment: Environment) -> dict[str, Any]:
    return environment.model_dump(include={"versions", "sources"})
