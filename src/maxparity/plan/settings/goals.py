"""What a run is for, besides a verdict, and the settings that this implies."""

from collections.abc import Collection

from maxparity.errors import InputError
from maxparity.plan.settings.config import Config
from maxparity.plan.settings.debug import CHECKS
from maxparity.records.plan import GoalName, ModelFiles
from maxparity.records.tasks import TASKS

_GOALS: tuple[GoalName, ...] = ("config_sweep", "check_kernels", "profile")
_APART = {"config_sweep": "runs on a miniature", "check_kernels": "gives no verdict"}
_WITH_A_VERDICT = ("report", "check", "check_graph", "profile", *CHECKS)


def goal_of(config: Config, targets: Collection[str]) -> GoalName:
    goal: GoalName = next((name for name in _GOALS if name in targets), "verdict")
    if goal != "verdict" and config.cases:
        raise InputError(f"{goal} takes one model, and 'cases' names a sheet. Remove 'cases'.")
    for other in (*_WITH_A_VERDICT, *_APART) if goal in _APART else ():
        if other != goal and other in targets:
            raise InputError(f"{goal} {_APART[goal]}. Run {other} apart from it.")
    return goal


def require_decoder(goal: GoalName, model: ModelFiles) -> None:
    if goal in ("config_sweep", "profile") and not TASKS[model.task].generates:
        raise InputError(
            f"{goal} takes a model that generates text, and '{model.name}' gives embeddings. "
            "Run report or check_graph."
        )


def for_sweep(config: Config) -> Config:
    """A sweep traces a miniature, so it sets aside what concerns the real or the compiled model."""
    if config.reference not in (None, config.model) or config.reference_backend != "torch":
        raise InputError(
            "config_sweep changes one config on both sides, with transformers as the reference. "
            "Remove 'reference' and 'reference_backend'."
        )
    unused = dict.fromkeys(("layers", "reference", "serve_url", "prompts"))
    return config.model_copy(update={**unused, "debug": {}, "miniature": True, "compile": "never"})


def for_kernels(config: Config) -> Config:
    """Single ops are held to the evaluator, so no reference runs and no model is compiled."""
    if config.candidate_backend != "max":
        raise InputError("check_kernels tests MAX's kernels. Remove candidate_backend=torch.")
    unused = dict.fromkeys(("reference", "reference_devices", "serve_url", "prompts"))
    changes = {"debug": {}, "reference_backend": "torch", "compile": "never"}
    return config.model_copy(update=unused | changes)
