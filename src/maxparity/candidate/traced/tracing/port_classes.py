"""Finds the classes of modules that a port defines and never builds.

The port's text is read, since a file that nothing imports is the usual place for such a class.
"""

import ast
import pkgutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from max.experimental.nn import Module as ModuleV3
from max.nn.layer import Layer

from maxparity.records.graph import PortClass
from maxparity.records.plan import Port

Bases = list[str]  # each by its whole name if it is imported, as in `max.nn.Module`


def unbuilt_classes(port: Port | None, built: Collection[type]) -> list[PortClass]:
    if port is None:
        return []
    home = port.snapshot.parent
    defined = dict(pair for file in sorted(home.rglob("*.py")) for pair in _classes(file, home))
    used = {kind.__name__ for kind in built if not kind.__module__.startswith("max.")}
    unused = {own: bases for own, bases in defined.items() if own.name not in used}
    return [own for own in unused if _is_module(own, defined)]


def _classes(file: Path, home: Path) -> Iterator[tuple[PortClass, Bases]]:
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except SyntaxError:
        return  # nothing has imported it, then
    imported = dict(pair for node in nodes for pair in _imports(node))

    def whole_name(base: ast.expr) -> str:
        first, dot, rest = ast.unparse(base).partition("[")[0].partition(".")
        return imported.get(first, first) + dot + rest

    for node in (node for node in nodes if isinstance(node, ast.ClassDef)):
        own = PortClass(name=node.name, file=str(file.relative_to(home)), line=node.lineno)
        yield own, list(map(whole_name, node.bases))


def _imports(node: ast.AST) -> Iterator[tuple[str, str]]:
    if isinstance(node, ast.ImportFrom):
        yield from ((a.asname or a.name, f"{node.module}.{a.name}") for a in node.names)
    elif isinstance(node, ast.Import):
        yield from ((alias.asname, alias.name) for alias in node.names if alias.asname)


def _is_module(own: PortClass, defined: Mapping[PortClass, Bases]) -> bool:
    """A base is one of MAX's, or another of the port's."""
    others = {other: bases for other, bases in defined.items() if other != own}
    for base in defined[own]:
        if base.startswith("max."):
            with suppress(ImportError, AttributeError, TypeError, ValueError):
                if issubclass(pkgutil.resolve_name(base), Layer | ModuleV3):
                    return True
        elif any(_is_module(o, others) for o in others if o.name == base.rpartition(".")[2]):
            return True
    return False
