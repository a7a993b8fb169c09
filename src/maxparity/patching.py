"""Replaces attributes for the length of a block, where a library offers no hook."""

import sys
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import ExitStack
from types import ModuleType
from typing import Any


class Patches(ExitStack):
    """An exit stack that also undoes each replacement."""

    def set(self, owner: Any, name: str, value: Any) -> Any:
        """Return the attribute that was there. It is an error if there was none."""
        found = getattr(owner, name)
        if name in vars(owner):
            self.callback(setattr, owner, name, vars(owner)[name])
        else:  # inherited
            self.callback(delattr, owner, name)
        setattr(owner, name, value)
        return found

    def set_imported(
        self, name: str, real: Any, value: Any, where: Callable[[str, ModuleType], bool]
    ) -> None:
        """Replace `real` in each chosen module that has imported it under that name."""
        for path, module in list(sys.modules.items()):
            if getattr(module, "__dict__", {}).get(name) is real and where(path, module):
                self.set(module, name, value)

    def update(self, mapping: MutableMapping[Any, Any], items: Mapping[Any, Any]) -> None:
        self.callback(mapping.update, dict(mapping))
        self.callback(mapping.clear)
        mapping.update(items)
