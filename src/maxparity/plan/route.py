"""Each stage's key, and the path that a run takes through the stages.

A key digests everything that can change a stage's output, and no path or time. Later keys
derive from earlier ones and from the results at the checkpoints.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from maxparity.plan.debug import CHECKS
from maxparity.records.plan import Candidate, Environment, Plan
from maxparity.records.results import Comparison, Health, Preflight, Validation
from maxparity.store.digests import digest_file, digest_value
from maxparity.store.entries import FORMAT, Entry
from maxparity.store.tables import R, read_result

_NEEDS = {
    "preflight": [],
    "check_reference": ["preflight"],
    "validate_comparator": ["preflight"],
    "gate": ["check_reference", "validate_comparator"],
    **{check: ["gate"] for check in CHECKS},
    "dump_reference": ["gate"],
    "dump_max": ["gate"],
    "dump_baseline": ["gate"],
    "compare_baseline": ["dump_reference", "dump_max", "dump_baseline"],
    "compare": ["dump_reference", "dump_max"],
    "fork": ["compare"],
    "bisect": ["fork"],
    "serve_check": ["fork"],
}
# The reference goes first, so that one job can run all of MAX's stages beside dump_reference.
_NEEDS_ON_CLUSTER = _NEEDS | {
    "check_reference": [],
    "preflight": ["check_reference"],
    "dump_reference": ["check_reference"],
}
FORKS = ("gate", "fork")  # they only choose a path, and store nothing


class Route:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._inputs: dict[str, dict[str, Any]] = {}

    def stages(self) -> Iterator[str]:
        """Yield the run's stages. Each must be in the store before the next is asked for."""
        return (stage for stage in self.known_stages(lambda _: True) if stage not in FORKS)

    def known_stages(self, is_done: Callable[[str], bool]) -> Iterator[str]:
        """Yield the stages and forks that the results so far are known to lead to."""
        plan = self.plan
        yield from ("preflight", "check_reference")
        if not is_done("preflight"):
            return
        yield "validate_comparator"
        if not all(map(is_done, _NEEDS["gate"])):
            return
        yield "gate"
        loads = self.result("check_reference", Health).loads
        if not self.gate_is_open() or not (loads or plan.baseline):
            return
        yield from (*plan.checks, *(["dump_reference"] if loads else []), "dump_max")
        yield from ("dump_baseline", "compare_baseline") if plan.baseline else ()
        yield from ["compare"] if loads else []
        if loads and is_done("compare") and not plan.candidate.unemulated:
            yield from ("fork", self.branch())

    def needs(self, stage: str) -> list[str]:
        needs = (_NEEDS_ON_CLUSTER if self.plan.on_cluster else _NEEDS)[stage]
        is_unaided = (
            stage == "compare_baseline" and not self.result("check_reference", Health).loads
        )
        return needs[1:] if is_unaided else needs

    def upstream(self, stage: str) -> set[str]:
        return {name for needed in self.needs(stage) for name in (needed, *self.upstream(needed))}

    def gate_is_open(self) -> bool:
        healthy = not self.result("check_reference", Health).problems
        return healthy and self.result("validate_comparator", Validation).passed

    def branch(self) -> str:
        comparison = self.result("compare", Comparison)
        return "bisect" if comparison.faults and not comparison.inputs_at_fault else "serve_check"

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
                return {"candidate": _candidate(candidate), "runtime": self._runtime(candidate)}
            case "check_reference":
                return {
                    "model": plan.reference.model.files,
                    "trust_remote_code": plan.reference.model.trust_remote_code,
                    "reference": self._reference(),
                    "prompts": digest_value([prompt.model_dump() for prompt in plan.prompts]),
                    "lengths": [plan.filler_probes, candidate.max_length],
                    "check_text": plan.check_text,
                    "may_not_load": bool(plan.baseline or candidate.unemulated),
                }
            case "validate_comparator":
                return {
                    "control": plan.control.files,
                    "module_api": self.result("preflight", Preflight).module_api,
                    "reference": self._reference(),
                    "runtime": self._runtime(candidate) | {"encoding": candidate.plain_encoding},
                }
            case "dump_reference":
                precision = candidate.model_dump(include={"arithmetic", "quantisation"})
                return self._keys("check_reference") | precision
            case "dump_baseline" if plan.baseline and (run_by := plan.baseline.run):
                described = {"candidate": _candidate(run_by), "runtime": self._runtime(run_by)}
                return self._keys("check_reference") | described
            case "dump_baseline" if plan.baseline:
                return self._keys("check_reference") | {"stored": plan.baseline.digest}
            case "compare" | "compare_baseline":
                return self._keys(*self.needs(stage)) | {"alignment": plan.alignment}
            case _ if stage == "dump_max" or stage in CHECKS:
                # IR is written outside the store, so asking for it runs the stage again.
                run = plan.run_id if "ir-output-dir" in candidate.debug else None
                own: dict[str, Any] = {"imports": self._imports(), "run": run}
                return self._keys("check_reference", "preflight") | own
            case "bisect":
                return self._keys("compare")
            case "serve_check":
                # Nothing tells when another's server has changed, so its result is never reused.
                own = {"control": plan.control.files, "run": plan.serve_url and plan.run_id}
                return self._keys("compare") | own
        return self._keys(*self.needs(stage))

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

    def _runtime(self, candidate: Candidate) -> dict[str, Any]:
        return {
            **_libraries(candidate.environment),
            **candidate.model_dump(include={"backend", "devices", "encoding", "arithmetic"}),
            "hardware": self.plan.hardware,
            "settings": self.plan.settings,
        }

    def _imports(self) -> list[str | None]:
        """Digest the code that the port imports from outside its snapshot, as it is now."""
        paths = map(Path, self.result("preflight", Preflight).outside_sources)
        return [digest_file(path) if path.is_file() else None for path in paths]


def _candidate(candidate: Candidate) -> dict[str, Any]:
    return {
        "model": candidate.model.files,
        "trust_remote_code": candidate.model.trust_remote_code,
        "port": candidate.port and candidate.port.model_dump(include={"digest", "variables"}),
        "max_args": candidate.max_args | candidate.max_arg_files,
        **candidate.model_dump(include={"max_length", "attention", "debug", "quantisation"}),
    }


def _libraries(environment: Environment) -> dict[str, Any]:
    return environment.model_dump(include={"versions", "sources"})
