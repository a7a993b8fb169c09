"""Mechanical edits to the source of MAX's own layers, each made into a port.

A port holds an edited copy of one file, and puts the copy's code in place of MAX's.
"""

import ast
import copy
import sysconfig
from dataclasses import dataclass
from pathlib import Path

LIBRARIES = Path(sysconfig.get_path("purelib"))
COPY = "edited.py"
SIMPLE = (ast.Assign, ast.AugAssign, ast.Return, ast.Expr)
OPERATORS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult}
PORT = """\
import gc
import importlib
import types
from dataclasses import replace
from pathlib import Path

from max.pipelines import SupportedArchitecture

package = importlib.import_module("max.pipelines.architectures.{package}")
original = importlib.import_module("{module}").__file__
edited = Path(__file__).with_name("{copy}")
codes, pending = {{}}, [compile(edited.read_text(), str(edited), "exec")]
while pending:
    code = pending.pop()
    codes[code.co_qualname, code.co_firstlineno] = code
    pending += [part for part in code.co_consts if isinstance(part, types.CodeType)]
gc.unfreeze()  # or it lists none of the functions
for function in gc.get_objects():
    if type(function) is types.FunctionType and function.__code__.co_filename == original:
        function.__code__ = codes[function.__code__.co_qualname, function.__code__.co_firstlineno]
stock = [found for found in vars(package).values() if isinstance(found, SupportedArchitecture)]
ARCHITECTURES = [replace(found) for found in stock if found.name == "{name}"]
"""


@dataclass(frozen=True)
class Mutant:
    file: str  # from `max/` on
    lines: range  # of the statement
    near: range  # those and, for a dropped statement, its neighbours'
    kind: str
    statement: str  # as it is now

    def write(self, folder, package, name):
        lines = (LIBRARIES / self.file).read_text().splitlines()
        first = lines[self.lines.start - 1]
        indent = first[: len(first) - len(first.lstrip())]
        edited = [indent + self.statement, *[""] * (len(self.lines) - 1)]
        lines[self.lines.start - 1 : self.lines.stop - 1] = edited
        folder.mkdir(parents=True, exist_ok=True)
        (folder / COPY).write_text("\n".join(lines) + "\n")
        module = self.file.removesuffix(".py").replace("/", ".")
        source = PORT.format(package=package, module=module, copy=COPY, name=name)
        (folder / "__init__.py").write_text(source)
        return folder


def mutants(file, ran):
    """Yield every edit of the simple statements that hold one of the lines that `ran`."""
    for parent in ast.walk(ast.parse((LIBRARIES / file).read_text())):
        for body in (getattr(parent, part, []) for part in ("body", "orelse")):
            for at, statement in enumerate(body if isinstance(body, list) else []):
                lines = range(statement.lineno, statement.end_lineno + 1)
                if isinstance(statement, SIMPLE) and ran.intersection(lines):
                    for kind, edited in _edits(statement):
                        yield Mutant(file, lines, lines, kind, ast.unparse(edited))
                    if _may_be_dropped(statement):
                        around = body[max(at - 1, 0) : at + 2]
                        near = range(around[0].lineno, around[-1].end_lineno + 1)
                        yield Mutant(file, lines, near, "dropped", "pass")


def _edits(statement):
    for at, _ in enumerate(ast.walk(statement)):
        edited = copy.deepcopy(statement)
        node = list(ast.walk(edited))[at]
        if isinstance(node, ast.Constant) and isinstance(node.value, bool):
            node.value = not node.value
            yield "flag", edited
        elif isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            node.value = node.value + 1 if isinstance(node.value, int) else 1.5 * node.value + 0.1
            yield "constant", edited
        elif isinstance(node, ast.BinOp | ast.AugAssign) and type(node.op) in OPERATORS:
            node.op = OPERATORS[type(node.op)]()
            yield "operator", edited
        elif isinstance(node, ast.Call) and len(node.args) == 2:
            node.args.reverse()
            yield "arguments", edited


def _may_be_dropped(statement):
    """Any other would leave a name undefined."""
    if not isinstance(statement, ast.Assign):
        return not isinstance(statement, ast.Return)
    read = {node.id for node in ast.walk(statement.value) if isinstance(node, ast.Name)}
    return getattr(statement.targets[0], "id", None) in read
