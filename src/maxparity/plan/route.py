"""Each stage's key, and the path that a run takes through the stages.

A key digests everything that can change a stage's output, and no path or time. Later keys
derive from earlier ones and from the results at the checkpoints.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from maxparity.errors import DamagedEntryError
from maxparity.plan.compiling import settled
from maxparity.plan.debug import CHECKS
from maxparity.records.base import RunnerName
from maxparity.records.plan import Candidate, Environment, Plan
from maxparity.records.results import Comparison, Health, Preflight, Validation
from maxparity.records.serving import ServingResult
from maxparity.store.digests import digest_file, digest_value
from maxparity.store.entries import FORMAT, Entry
from maxparity.store.layout import STORED_AS, TRACED_AS
from maxparity.store.tables import R, read_result

T = TypeVar("T")
IsDone = Callable[[str], bool]

_NEEDS = {
    "preflight": [],
    "check_reference": ["preflight"],
    "validate_comparator": ["preflight"],
    "gate": ["check_reference", "validate_comparator"],
    "dump_reference": ["gate"],
    "dump_max": ["gate"],
    "compare": ["dump_reference", "dump_max"],
    "bisect": ["compare"],
    "check_decoding": ["compare"],
    "validate_compiled": ["gate"],
    "dump_baseline": ["gate"],
    "compare_compiled": ["compare", "dump_compiled"],
    "bisect_compiled": ["compare_compiled"],
    "isolate_op": ["compare_compiled"],
}
# The reference goes first, so that one job can run all of MAX's stages beside dump_reference.
_NEEDS_ON_CLUSTER = _NEEDS | {
    "check_reference": [],
    "preflight": ["check_reference"],
    "dump_reference": ["check_reference"],
}
FORKS = ("gate",)  # it only chooses a path, and stores nothing
# What comes after these depends on their results.
CHECKPOINTS = (
    "preflight",
    "gate",
    "compare",
    "check_decoding",
    "serve_check",
    "validate_compiled",
    "compare_compiled",
)


class Route:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._is_settled = plan, False
        self._inputs: dict[str, dict[str, Any]] = {}

    @property
    def plan(self) -> Plan:
        """The plan, with what preflight found as soon as that is stored."""
        with suppress(DamagedEntryError):
            if not self._is_settled and self.entry("preflight").verify():
                self._plan = settled(self._plan, self.result("preflight", Preflight))
                self._is_settled = True
        return self._plan

    def stages(self) -> Iterator[str]:
        """Yield the run's stages. Each must be in the store before the next is asked for."""
        return (stage for stage in self.known_stages(lambda _: True) if stage not in FORKS)

    def known_stages(self, is_done: IsDone) -> Iterator[str]:
        """Yield the stages and forks that the results so far are known to lead to."""
        yield from ("preflight", "check_reference")
        if not is_done("preflight"):
            return
        plan = self.plan
        if plan.runner == "compiled" and not plan.can_compile:
            return
        yield from ("validate_comparator", "gate")
        if not all(map(is_done, _NEEDS["gate"])):
            return
        if not self.gate_is_open() or not (self._loads() or plan.baseline):
            return
        yield from self._from_trace(is_done) if plan.traces else self._from_dump(is_done)

    def _from_dump(self, is_done: IsDone) -> Iterator[str]:
        """The path of a candidate that really runs: a PyTorch model, or one compiled with taps."""
        plan, compare = self.plan, self.running("compare")
        yield from plan.checks
        yield from ["dump_reference"] if self._loads() and not plan.traces else []
        yield self.running("dump_max")
        yield from ("dump_baseline", "compare_baseline") if plan.baseline else ()
        yield from [compare] if self._loads() else []
        if not self._loads() or not is_done(compare) or plan.candidate.unemulated:
            return
        comparison = self.result(compare, Comparison)
        if comparison.is_at_fault:
            yield self.running("bisect")
            yield from ["isolate_op"] if comparison.parted else []
        elif not plan.traces or (self._taps_come_first() and not self._keeps_fault(comparison)):
            yield "serve_check"

    def _from_trace(self, is_done: IsDone) -> Iterator[str]:
        plan = self.plan
        if self._loads():
            yield from ("dump_reference", "dump_max", "compare")
            if not is_done("compare") or plan.candidate.unemulated:
                return
            comparison = self.result("compare", Comparison)
            yield "bisect" if comparison.is_at_fault else "check_decoding"
            if not comparison.is_at_fault and not is_done("check_decoding"):
                return
        if not self._taps_come_first():
            if comparison.is_at_fault or not (self._certifies() or plan.serve_url):
                return
            yield "serve_check"
            if (
                not is_done("serve_check")
                or self.result("serve_check", ServingResult).verdict != "graph"
            ):
                return
        yield "validate_compiled"
        if is_done("validate_compiled") and self.result("validate_compiled", Validation).passed:
            yield from self._from_dump(is_done)

    def _taps_come_first(self) -> bool:
        """Say whether the model is compiled with taps, whatever it does without them."""
        plan = self.plan
        if not plan.can_compile or plan.compile == "always":
            return plan.can_compile
        comparison = self.result("compare", Comparison)
        if comparison.is_at_fault:
            return bool(comparison.doubted)
        return bool(comparison.unknown_ops) and self._steps_rightly()

    def _certifies(self) -> bool:
        """Say whether the untapped model is compiled."""
        if self._taps_come_first() or not self.plan.can_compile:
            return self.plan.can_compile
        return self.result("compare", Comparison).agrees and self._steps_rightly()

    def _steps_rightly(self) -> bool:
        return self.result("check_decoding", ServingResult).verdict == "parity"

    def _keeps_fault(self, compiled: Comparison) -> bool:
        traced = self.result("compare", Comparison)
        excused = {*traced.doubted, *compiled.overruled}
        return traced.is_at_fault and any(fault.tap not in excused for fault in traced.faults)

    def _loads(self) -> bool:
        return self.result("check_reference", Health).loads

    def running(self, stage: str) -> str:
        """Name the stage that does that work for the model that really runs."""
        compiled = {base: name for name, base in STORED_AS.items()}
        return compiled[stage] if self.plan.traces else stage

    def runner(self, stage: str) -> RunnerName:
        plan = self.plan
        if stage == "serve_check" and plan.traces:  # or else it only questions serve_url
            return "compiled" if self._certifies() else "traced"
        is_compiled = stage in (*STORED_AS, *CHECKS, "isolate_op")
        return "compiled" if is_compiled else plan.runner

    def needs(self, stage: str) -> list[str]:
        plan = self.plan
        if stage in CHECKS:
            return ["validate_compiled" if plan.traces else "gate"]
        if stage == "dump_compiled":  # a crash in the dump must not keep a check from running
            return ["validate_compiled", *plan.checks]
        if stage == "compare_baseline":
            replayed = ["dump_reference"] if self._loads() else []
            return [*replayed, self.running("dump_max"), "dump_baseline"]
        if stage == "serve_check" and plan.traces:
            return ["compare_compiled" if self._taps_come_first() else "check_decoding"]
        if stage == "serve_check":
            return ["compare"]
        return (_NEEDS_ON_CLUSTER if plan.on_cluster else _NEEDS)[stage]

    def upstream(self, stage: str) -> set[str]:
        return {name for needed in self.needs(stage) for name in (needed, *self.upstream(needed))}

    def folders(self, stage: str) -> dict[str, Path]:
        """Return the entries that a stage reads. A compiled one goes by its usual name."""
        names = self.upstream(stage) - set(FORKS)
        return as_seen({name: self.entry(name).path for name in names})

    def gate_is_open(self) -> bool:
        healthy = not self.result("check_reference", Health).problems
        return healthy and self.result("validate_comparator", Validation).passed

    def result(self, stage: str, kind: type[R]) -> R:
        return read_result(self.entry(stage).path, kind)

    def entry(self, stage: str) -> Entry:
        return Entry(self._plan.store, stage, self.key(stage))

    def key(self, stage: str) -> str:
        return digest_value(self.inputs(stage))[:32]

    def inputs(self, stage: str) -> dict[str, Any]:
        if stage not in self._inputs:
            own = {"stage": stage, "format": FORMAT, "code": self._plan.code.get(stage)}
            self._inputs[stage] = own | self._describe_early(stage)
        return self._inputs[stage]

    def _describe_early(self, stage: str) -> dict[str, Any]:
        """These keys are known before preflight has run."""
        plan, first = self._plan, self._plan.choices[0]
        match stage:
            case "preflight":
                described = [(_candidate(one), self._runtime(one)) for one in plan.choices]
                return {"candidate": described[0][0], "runtime": described[0][1]} | {
                    "fallbacks": [digest_value(other) for other in described[1:]]
                }
            case "check_reference":
                return {
                    "model": plan.reference.model.files,
                    "trust_remote_code": plan.reference.model.trust_remote_code,
                    "reference": self._reference(),
                    "prompts": digest_value([prompt.model_dump() for prompt in plan.prompts]),
                    "lengths": [plan.filler_probes, first.max_length],
                    "check_text": plan.check_text,
                    "may_not_load": bool(plan.baseline or first.unemulated),
                }
            case "dump_reference":
                choice = self.result("preflight", Preflight).choice if plan.choices[1:] else 0
                chosen = plan.choices[choice]
                precision = chosen.model_dump(include={"arithmetic", "quantisation"})
                return self._keys("check_reference") | precision | {"exact": chosen.needs_exact}
        return self._describe(stage, self.result("preflight", Preflight))

    def _describe(self, stage: str, preflight: Preflight) -> dict[str, Any]:
        plan, candidate = self.plan, self.plan.candidate
        match stage:
            case "validate_comparator" | "validate_compiled":
                return self._control(stage) | {
                    "module_api": preflight.module_api,
                    "reference": self._reference(),
                    "runtime": self._runtime(candidate) | {"encoding": candidate.plain_encoding},
                }
            case "dump_baseline" if plan.baseline and (run_by := plan.baseline.run):
                described = {"candidate": _candidate(run_by), "runtime": self._runtime(run_by)}
                return self._keys("check_reference") | described
            case "dump_baseline" if plan.baseline:
                return self._keys("check_reference") | {"stored": plan.baseline.digest}
            case "compare" | "compare_baseline":
                return self._keys(*self.needs(stage)) | {"alignment": plan.alignment}
            case _ if stage in ("dump_max", "dump_compiled", *CHECKS):
                # IR is written outside the store, so asking for it runs the stage again.
                runner = self.runner(stage)
                is_written = runner == "compiled" and "ir-output-dir" in candidate.debug
                run = plan.run_id if is_written else None
                own = {"imports": _imports(preflight), "run": run, "runner": runner}
                return self._keys("check_reference", "preflight") | own
            case "check_decoding":
                return self._keys("compare") | self._control(stage)
            case "serve_check":
                # Nothing tells when another's server has changed, so its result is never reused.
                run = plan.serve_url and plan.run_id
                return self._keys(*self.needs(stage)) | self._control(stage) | {"run": run}
        return self._keys(*self.needs(stage))

    def _control(self, stage: str) -> dict[str, Any]:
        control = self.plan.control_for(runner := self.runner(stage))
        return {"runner": runner, "control": control and control.files}

    def _keys(self, *stages: str) -> dict[str, Any]:
        return {stage: self.key(stage) for stage in stages}

    def _reference(self) -> dict[str, Any]:
        reference = self._plan.reference
        return {
            **_libraries(reference.environment),
            "attention": reference.attention,
            "devices": reference.devices,
            "hardware": self._plan.hardware,
        }

    def _runtime(self, candidate: Candidate) -> dict[str, Any]:
        return {
            **_libraries(candidate.environment),
            **candidate.model_dump(include={"backend", "devices", "encoding", "arithmetic"}),
            **candidate.model_dump(include={"target", "is_pretend"}),
            "hardware": self._plan.hardware,
            "settings": self._plan.settings,
        }


def as_seen(entries: Mapping[str, T]) -> dict[str, T]:
    """Give each compiled stage its usual name, and the traced one that it hides a new one."""
    hidden = {STORED_AS[name]: name for name in entries if name in STORED_AS}
    traced = {TRACED_AS[base]: entries[base] for base in hidden if base in entries}
    return {**entries, **traced, **{base: entries[name] for base, name in hidden.items()}}


def _imports(preflight: Preflight) -> list[str | None]:
    """Digest the code that the port imports from outside its snapshot, as it is now."""
    paths = map(Path, preflight.outside_sources)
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
