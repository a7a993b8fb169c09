"""Decides whether a run may or must compile, and settles what preflight found."""

from collections.abc import Collection

from maxparity.errors import InputError
from maxparity.plan.settings.config import Config
from maxparity.plan.settings.debug import CHECKS, effective_options
from maxparity.records.base import Compile
from maxparity.records.plan import Candidate, Plan
from maxparity.records.results import Preflight

GRAPH_ONLY = "check_graph"  # the target
ALWAYS = "compile=always"  # the one demand that pretend GPUs can meet


def demands(config: Config, targets: Collection[str], has_baseline: bool) -> list[str]:
    """Name what the user asked for that exists to examine compiled code."""
    is_max = config.candidate_backend == "max"
    asked = {
        "'debug'": effective_options(config.debug, inherit=False),
        **{f"The target {name}": name in targets for name in CHECKS},
        "reference_backend=max": config.reference_backend == "max",
        "A stored reference": has_baseline and is_max,
        ALWAYS: config.compile == "always" and is_max and GRAPH_ONLY not in targets,
    }
    return [name for name, is_asked in asked.items() if is_asked]


def compile_mode(
    config: Config, targets: Collection[str], candidate: Candidate, demanded: list[str]
) -> Compile:
    if GRAPH_ONLY in targets and candidate.backend != "max":
        raise InputError("check_graph: a PyTorch candidate has no traced graph. Use check.")
    is_barred = GRAPH_ONLY in targets or config.compile == "never"
    if is_barred and demanded:
        bar = "the target check_graph" if GRAPH_ONLY in targets else "compile=never"
        raise InputError(f"{demanded[0]} needs a compile, and {bar} forbids one. Remove either.")
    if candidate.is_pretend and (unmet := [name for name in demanded if name != ALWAYS]):
        raise InputError(
            f"{unmet[0]} needs a compile, and this host lacks the GPUs for {candidate.encoding} "
            f"on '{candidate.devices}'. Remove it, run where they are, or set devices=cpu."
        )
    if candidate.backend == "max" and is_barred and "torch" not in candidate.environment.versions:
        raise InputError(f"Nothing could be checked without a compile. {_lacks_torch(candidate)}")
    if demanded or (candidate.debug and not is_barred and not candidate.is_pretend):
        return "always"
    # A compile is to certify, and a part of the model certifies nothing.
    is_vain = candidate.model.part and candidate.backend == "max" and not candidate.unemulated
    return (
        "never" if is_barred or (is_vain and "torch" in candidate.environment.versions) else "auto"
    )


def why_untraced(candidate: Candidate, mode: Compile) -> str | None:
    if candidate.backend != "max":
        return None
    if "torch" not in candidate.environment.versions:
        if candidate.is_pretend:
            raise InputError(f"This host lacks '{candidate.devices}'. {_lacks_torch(candidate)}")
        return _lacks_torch(candidate)
    if candidate.unemulated and mode != "never" and not candidate.is_pretend:
        return f"The evaluator does not compute {candidate.unemulated}."
    return None


def settled(plan: Plan, found: Preflight) -> Plan:
    """Take the devices and the encoding that the architecture turned out to accept."""
    untraced = plan.untraced or found.untraced
    return with_candidate(
        plan.model_copy(update={"untraced": untraced}), plan.choices[found.choice]
    )


def with_candidate(plan: Plan, candidate: Candidate) -> Plan:
    """Debug options that were only inherited are set aside when nothing can be compiled."""
    plan = plan.model_copy(update={"candidate": candidate})
    if plan.can_compile or not candidate.debug:
        return plan
    bare = candidate.model_copy(update={"debug": {}})
    changes = {"candidate": bare, "unused_debug": candidate.debug, "checks": []}
    return plan.model_copy(update=changes)


def _lacks_torch(candidate: Candidate) -> str:
    return (
        "The traced graph is evaluated in PyTorch, which candidate_python lacks. For a verdict "
        f"in seconds, install it: {candidate.environment.python} -m pip install torch"
    )
