"""Names the modules of a port, and the sharded copies that run in their place."""

from collections.abc import Iterable
from typing import Any

from max.experimental.nn import Module as ModuleV3


class Names:
    """Each module is named by its attribute path from the largest root that holds it."""

    def __init__(self, roots: Iterable[Any], shards: list[tuple[Any, list[Any]]]) -> None:
        self._copies: dict[int, list[Any]] = {}
        self._index: dict[int, int] = {}
        for original, copies in shards:
            self._copies.setdefault(id(original), []).extend(copies)
            self._index |= {id(copy): at for at, copy in enumerate(copies) if copy is not original}
        self.prefixes: list[str] = []  # of the weights of each data-parallel replica
        self._found: dict[int, tuple[str, int]] = {}
        for root in sorted({id(r): r for r in roots}.values(), key=_size, reverse=True):
            if id(root) not in self._index and id(root) not in self._found:
                self.prefixes += filter(None, replicas := _replicas(root))
                for shard, replica in enumerate(replicas.values()):
                    self._walk(replica, "", shard)

    def __call__(self, module: Any) -> tuple[str, int]:
        """Return the path, empty for a root, and which shard the module belongs to."""
        return self._found.get(id(module), ("", 0))

    def _walk(self, module: Any, path: str, shard: int) -> None:
        if id(module) in self._found:
            return
        self._found[id(module)] = path, shard
        for name, child in _children(module):
            if id(child) not in self._index or id(module) in self._index:
                self._walk(child, f"{path}.{name}" if path else str(name), shard)
        for copy in self._copies.get(id(module), []):
            self._walk(copy, path, self._index.get(id(copy), shard))


def _children(module: Any) -> Iterable[tuple[str, Any]]:
    if isinstance(module, ModuleV3):
        return list(module.children)
    return list(getattr(module, "sublayers", {}).items())


def _replicas(root: Any) -> dict[str, Any]:
    """With data parallelism, a root may hold nothing but a list of whole models."""
    match list(_children(root)):
        case [(name, holder)]:
            copies = {f"{name}.{n}.": copy for n, copy in _children(holder) if str(n).isdigit()}
            if len(copies) > 1 and all(map(_holds_a_list, copies.values())):
                return copies
    return {"": root}


def _holds_a_list(module: Any) -> bool:
    return any(str(name) == "0" for _, child in _children(module) for name, _ in _children(child))


def _size(root: Any) -> int:
    seen, queue = set(), [root]
    while queue:
        if id(module := queue.pop()) not in seen:
            seen.add(id(module))
            queue += [child for _, child in _children(module)]
    return len(seen)
