"""Names a model's modules as sites, and sorts them by level."""

from collections.abc import Iterator

from torch import nn

from maxparity.records.sites import Level, Site
from maxparity.reference.model import Model

_CONTAINERS = (nn.ModuleList, nn.ModuleDict)


class Structure:
    def __init__(self, model: Model) -> None:
        self.sites: dict[str, Site] = {}
        self.modules: dict[str, nn.Module] = {}
        stacks = {n: m for n, m in model.named_modules() if isinstance(m, nn.ModuleList)}
        self._stack = max(stacks, key=lambda name: _size(stacks[name]), default="")
        self._prefix = f"{model.base_model_prefix}."
        self._walk(model, "", None)

    def at(self, *levels: Level) -> dict[str, nn.Module]:
        return {n: m for n, m in self.modules.items() if self.sites[n].level in levels}

    @property
    def coarse(self) -> dict[str, nn.Module]:
        return self.at("outer", "block", "sublayer")

    def _walk(self, module: nn.Module, path: str, parent: Site | None) -> None:
        for child_path, child in _children(module, path):
            if parent is None and f"{self._stack}.".startswith(f"{child_path}."):
                self._walk(child, child_path, None)  # the backbone, which only holds the rest
                continue
            kind = type(child).__name__.lower()
            if any(word in kind for word in ("rotary", "rope", "dropout", "identity")):
                continue  # no per-token hidden state of its own
            level: Level = "block" if child_path.rpartition(".")[0] == self._stack else "outer"
            if parent:
                level = "sublayer" if parent.level == "block" else "inner"
            site = Site(
                name=child_path.removeprefix(self._prefix),
                level=level,
                parent=parent.name if parent else None,
                has_weights=_size(child) > 0,
            )
            self.sites[site.name], self.modules[site.name] = site, child
            self._walk(child, child_path, site)


def _children(module: nn.Module, path: str) -> Iterator[tuple[str, nn.Module]]:
    """Yield the modules that can be called, looking through plain containers."""
    for name, child in module.named_children():
        child_path = f"{path}.{name}" if path else name
        if type(child) in _CONTAINERS:
            yield from _children(child, child_path)
        else:
            yield child_path, child


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
