"""What a run is for, besides a verdict, and the settings that this implies."""

from collections.abc import Collection

from maxparity.errors import InputError
from maxparity.plan.settings.config import Config
from maxparity.plan.settings.debug import CHECKS
from maxparity.records.plan import GoalName, ModelFiles
from maxparity.records.tasks import TASKS

_GOALS: tuple[GoalName, ...] = ("config_sweep", "profile")
_WITH_A_VERDICT = ("report", "check", "check_graph", "profile", *CHECKS)


def goal_of(config: Config, targets: Collection[str]) -> GoalName:
    goal: GoalName = next((name for name in _GOALS if name in targets), "verdict")
    if goal != "verdict" and config.cases:
        raise InputError(f"{goal} takes one model, and 'cases' names a sheet. Remove 'cases'.")
    for other in _WITH_A_VERDICT if goal == "config_sweep" else ():
        if other in targets:
            raise InputError(f"config_sweep runs on a miniature. Run {other} apart from it.")
    return goal


def require_decoder(goal: GoalName, model: ModelFiles) -> None:
    if goal != "verdict" and not TASKS[model.task].generates:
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
