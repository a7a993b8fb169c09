"""Names a model's modules as sites, and sorts them by level."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from torch import Tensor, nn

from maxparity.records.sites import Level, Site
from maxparity.reference.load.model import Model
from maxparity.reference.load.routing import ExpertChoice, count_experts
from maxparity.store.dumps.tensors import Array

_CONTAINERS = (nn.ModuleList, nn.ModuleDict)


class Structure:
    def __init__(self, model: Model) -> None:
        self.sites: dict[str, Site] = {}
        self.modules: dict[str, nn.Module] = {}
        self._config = model.config.get_text_config()
        paths = {module: name for name, module in model.named_modules()}
        # In a multimodal wrapper, only the text backbone runs.
        is_wrapper = self._config is not model.config
        backbone = paths.get(model.get_decoder(), "") if is_wrapper else ""
        stacks = {
            name: module
            for module, name in paths.items()
            if isinstance(module, nn.ModuleList) and name.startswith(backbone)
        }
        self._stack = max(stacks, key=lambda name: _size(stacks[name]), default="")
        declared = "" if backbone or model.base_model is model else model.base_model_prefix
        self.prefix = f"{declared or self._stack.rpartition('.')[0]}."
        self._head = paths.get(model.get_output_embeddings())
        if model.base_model is model and self._head is None:  # an encoder, which is all backbone
            self.prefix = ""
        self._is_wrapper = bool(backbone)
        self._walk(model, "", None)

    def at(self, *levels: Level) -> dict[str, nn.Module]:
        return {n: m for n, m in self.modules.items() if self.sites[n].level in levels}

    @property
    def coarse(self) -> dict[str, nn.Module]:
        return self.at("outer", "block", "sublayer")

    @cached_property
    def mixers(self) -> set[str]:
        """Name the sublayers whose output may depend on other tokens."""
        return {name for name, module in self.at("sublayer").items() if not _is_per_token(module)}

    def choosings(self, forced: Mapping[str, Array] | None = None) -> dict[str, ExpertChoice]:
        """Prepare to watch every mixture of experts or, given the choices, to force those."""
        return {
            name: ExpertChoice(site.experts, (forced or {}).get(name))
            for name, site in self.sites.items()
            if site.experts and (forced is None or name in forced)
        }

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """Yield each module's own parameters. A tied one comes under both of its names."""
        for site, module in self.modules.items():
            for leaf, parameter in module.named_parameters(recurse=False):
                yield f"{site}.{leaf}", parameter

    def _walk(self, module: nn.Module, path: str, parent: Site | None) -> None:
        for child_path, child in _children(module, path):
            if parent is None and f"{self._stack}.".startswith(f"{child_path}."):
                self._walk(child, child_path, None)  # the backbone, which only holds the rest
                continue
            if self._is_wrapper and not (
                child_path.startswith(self.prefix) or child_path == self._head
            ):
                continue
            kind = type(child).__name__.lower()
            if any(word in kind for word in ("rotary", "rope", "dropout", "identity")):
                continue  # no per-token hidden state of its own
            level: Level = "block" if child_path.rpartition(".")[0] == self._stack else "outer"
            if parent:
                level = "sublayer" if parent.level == "block" else "inner"
            site = Site(
                name=child_path.removeprefix(self.prefix),
                level=level,
                parent=parent.name if parent else None,
                has_weights=_size(child) > 0,
                experts=count_experts(child, self._config) if level == "sublayer" else 0,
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


def _is_per_token(module: nn.Module) -> bool:
    return any(word in type(module).__name__.lower() for word in ("norm", "mlp", "moe", "forward"))


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
