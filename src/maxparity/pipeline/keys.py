"""The parts of a plan that several stages' keys hold."""

from typing import Any

from maxparity.records.base import RunnerName
from maxparity.records.plan import Candidate, Environment, Plan
from maxparity.store.digests import digest_value


def of_candidate(candidate: Candidate) -> dict[str, Any]:
    return {
        "model": candidate.model.files,
        "trust_remote_code": candidate.model.trust_remote_code,
        "port": candidate.port and candidate.port.digest,
        "changed": digest_value(candidate.changed),
        "max_args": candidate.max_args | candidate.max_arg_files,
        **candidate.model_dump(include={"max_length", "attention", "debug", "quantisation"}),
    }


def of_runtime(plan: Plan, candidate: Candidate) -> dict[str, Any]:
    return {
        **_libraries(candidate.environment),
        **candidate.model_dump(include={"backend", "devices", "encoding", "arithmetic"}),
        **candidate.model_dump(include={"target", "is_pretend"}),
        "hardware": plan.hardware,
        "settings": plan.settings,
    }


def of_reference(plan: Plan) -> dict[str, Any]:
    is_on_cpu = plan.reference.devices == "cpu"
    return {
        **_libraries(plan.reference.environment),
        "attention": plan.reference.attention,
        "bound": plan.reference.bound and plan.reference.bound.files,
        "devices": plan.reference.devices,
        "hardware": {"cpu": plan.hardware["cpu"]} if is_on_cpu else plan.hardware,
    }


def of_control(plan: Plan, runner: RunnerName) -> dict[str, Any]:
    control = plan.control_for(runner)
    return {"runner": runner, "control": control and control.files}


def of_compiled_run(plan: Plan, runner: RunnerName) -> dict[str, Any]:
    """IR is written outside the store, so asking for it runs the stage again."""
    is_written = runner == "compiled" and "ir-output-dir" in plan.candidate.debug
    return {"run": plan.run_id if is_written else None, "runner": runner}


def _libraries(environment: Environment) -> dict[str, Any]:
    return environment.model_dump(include={"versions", "sources"})
