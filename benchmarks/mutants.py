"""Mechanical edits to the source of MAX's own layers, each made into a port.

A port holds an edited copy of one file, and puts the copy's code in place of MAX's.
"""

import ast
import copy
import random
import shutil
import sysconfig
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from benchmarks import swapping
from maxparity.store.digests import digest_value

LIBRARIES = Path(sysconfig.get_path("purelib"))
COPY = "edited.py"
SIMPLE = (ast.Assign, ast.AugAssign, ast.Return, ast.Expr)
OPERATORS = {
    ast.Add: [ast.Sub, ast.Mult],
    ast.Sub: [ast.Add, ast.Mult],
    ast.Mult: [ast.Add, ast.Div],
    ast.Div: [ast.Mult, ast.Sub],
}
PORT = """\
import importlib
from dataclasses import replace
from pathlib import Path

from max.pipelines import SupportedArchitecture

from .swapping import swap

package = importlib.import_module("max.pipelines.architectures.{package}")
SWAPPED = swap("{module}", Path(__file__).with_name("{copy}"))
stock = [found for found in vars(package).values() if isinstance(found, SupportedArchitecture)]
ARCHITECTURES = [replace(found) for found in stock if found.name == "{name}"]
"""


@dataclass(frozen=True)
class Mutant:
    file: str  # from `max/` on
    lines: range  # of the statement
    near: frozenset[int]  # those or, if it was dropped, the lines of the statements around it
    function: range
    kind: str
    statement: str  # as it is now

    @property
    def name(self):
        return "edit_" + digest_value([self.file, self.lines.start, self.statement])[:10]

    def write(self, ports, package, name):
        folder = ports / self.name
        lines = (LIBRARIES / self.file).read_text().splitlines()
        first = lines[self.lines.start - 1]
        indent = first[: len(first) - len(first.lstrip())]
        edited = [indent + self.statement, *[""] * (len(self.lines) - 1)]
        lines[self.lines.start - 1 : self.lines.stop - 1] = edited
        folder.mkdir(parents=True, exist_ok=True)
        (folder / COPY).write_text("\n".join(lines) + "\n")
        shutil.copy(swapping.__file__, folder)
        module = self.file.removesuffix(".py").replace("/", ".")
        source = PORT.format(package=package, module=module, copy=COPY, name=name)
        (folder / "__init__.py").write_text(source)
        return folder


def mutants(file, ran, seed):
    """Yield an edit at each place of the simple statements that hold one of the lines that `ran`.

    The seed chooses the new constant or operator.
    """
    tree = ast.parse((LIBRARIES / file).read_text())
    for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        simple = (node for node in ast.walk(function) if isinstance(node, SIMPLE))
        statements = sorted((s for s in simple if ran & set(_lines(s))), key=lambda s: s.lineno)
        for at, statement in enumerate(statements):
            lines = _lines(statement)
            for kind, edited in _edits(statement, random.Random(f"{seed} {file} {lines.start}")):
                yield Mutant(
                    file, lines, frozenset(lines), _lines(function), kind, ast.unparse(edited)
                )
            if _may_be_dropped(statement):
                yield Mutant(
                    file, lines, _around(statements, at), _lines(function), "dropped", "pass"
                )


def _lines(statement):
    return range(statement.lineno, statement.end_lineno + 1)


def _around(statements, at):
    """A dropped statement has no line. Its neighbours, and the next to read its result, have."""
    written = _names(statements[at], ast.Store)
    readers = (later for later in statements[at + 1 :] if written & _names(later, ast.Load))
    around = [*statements[max(at - 1, 0) : at + 2], *islice(readers, 1)]
    return frozenset(line for statement in around for line in _lines(statement))


def _names(statement, use):
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, use)}


def _edits(statement, draws):
    for at, _ in enumerate(ast.walk(statement)):
        edited = copy.deepcopy(statement)
        node = list(ast.walk(edited))[at]
        if isinstance(node, ast.Constant) and isinstance(node.value, bool):
            node.value = not node.value
            yield "flag", edited
        elif isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            node.value = _other_number(node.value, draws)
            yield "constant", edited
        elif isinstance(node, ast.BinOp | ast.AugAssign) and type(node.op) in OPERATORS:
            node.op = draws.choice(OPERATORS[type(node.op)])()
            yield "operator", edited
        elif isinstance(node, ast.Call) and len(node.args) == 2:
            node.args.reverse()
            yield "arguments", edited


def _other_number(value, draws):
    if isinstance(value, int):
        return value + draws.choice([1, 2, -1] if value > 0 else [1, 2])
    return float(f"{(value or 0.1) * draws.choice([0.5, 0.75, 1.25, 1.5, 2, 10]):.6g}")


def _may_be_dropped(statement):
    """Any other would leave a name undefined."""
    if not isinstance(statement, ast.Assign):
        return not isinstance(statement, ast.Return)
    return getattr(statement.targets[0], "id", None) in _names(statement, ast.Load)
