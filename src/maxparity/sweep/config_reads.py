"""Finds the keys that a model looks for in its config, and that the config lacks."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from maxparity.sweep.perturbations import KeyPath


@contextmanager
def missed_keys(config: Any) -> Iterator[dict[KeyPath, Any]]:
    """Collect each with the default that is taken for it, or None where that is not seen."""
    missed: dict[KeyPath, Any] = {}
    text = config.get_text_config()
    home = () if text is config else ("text_config",)
    own = type(text).__module__.rpartition(".")[0]

    def note(path: KeyPath, default: Any = None) -> None:
        caller = sys._getframe(2).f_globals.get("__name__", "")
        is_model = caller.startswith(f"{own}.") or caller.endswith(".modeling_rope_utils")
        if is_model and not path[-1].startswith("_"):
            missed.setdefault(path, default)

    def missing(_: Any, key: str) -> Any:
        note((*home, key))
        raise AttributeError(key)

    def watched(values: dict[str, Any], path: KeyPath) -> dict[str, Any]:
        class Watched(dict[str, Any]):
            def get(self, key: str, default: Any = None) -> Any:
                if key not in self:
                    note((*path, key), default)
                return super().get(key, default)

        return Watched(
            {k: watched(v, (*path, k)) if isinstance(v, dict) else v for k, v in values.items()}
        )

    nested = {k: watched(v, (*home, k)) for k, v in vars(text).items() if isinstance(v, dict)}
    with ExitStack() as stack:
        stack.enter_context(patch.dict(vars(text), nested))
        if not hasattr(type(text), "__getattr__"):
            stack.enter_context(patch.object(type(text), "__getattr__", missing, create=True))
        yield missed
