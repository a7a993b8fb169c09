"""The kinds of model. Each says what its probes and its output are."""

from collections.abc import Mapping
from typing import Any

from maxparity.records.tasks.decoder import DECODER
from maxparity.records.tasks.encoder import ENCODER
from maxparity.records.tasks.task import Task

__all__ = ["TASKS", "Task", "task_for"]

TASKS: dict[str, Task] = {"encoder": ENCODER, "decoder": DECODER}


def task_for(config: Mapping[str, Any]) -> str:
    """Name the first task that suits a config.json, with the names of the model's files added."""
    return next(name for name, task in TASKS.items() if task.suits(config))
