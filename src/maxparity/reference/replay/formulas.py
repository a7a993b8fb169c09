"""Quotes the reference's own functions, with the values that they read."""

import ast
import inspect
import linecache
import os
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from torch import Tensor, nn
from transformers import PreTrainedConfig

from maxparity.records.verdict import Formula, Source
from maxparity.reference.replay.frames import source_of
from maxparity.reference.replay.tape import TORCH, Frames
from maxparity.stacks import from_package
from maxparity.store.layout import PACKAGE

MOST_LINES = 40  # of one function's body
FEW_LINES = 20  # in all, up to which its helpers and its caller are quoted too
MOST_CHARACTERS = 240  # of one value
_GAP = "    ..."
_NOT_THE_MODELS = (f"{TORCH}{os.sep}", f"{PACKAGE}{os.sep}")


class QuotedLine(Source):
    """A line of the reference's, with the code around it. It is stored as a plain `Source`."""

    formulas: list[Formula]


def quoted_line(frames: Frames, home: str) -> QuotedLine | None:
    """Give the innermost line in the file `home`, and the function that really computes there."""
    if (source := source_of(frames, [home])) is None:
        return None
    found: list[Formula] = []
    for formula in filter(None, _around(frames, home)):
        if not found or sum(len(own.code.splitlines()) for own in (*found, formula)) <= FEW_LINES:
            found.append(formula)
    return QuotedLine(**dict(source), formulas=found)


def formulas_at(line: Source | None) -> list[Formula]:
    return line.formulas if isinstance(line, QuotedLine) else []


def formulas_of(module: nn.Module) -> list[Formula]:
    """Quote a module's forward pass, unless it is one of PyTorch's own."""
    found = _of_function(type(module).forward, {"self": module})
    return [found] if found else []


def _around(frames: Frames, home: str) -> Iterator[Formula | None]:
    """Yield the innermost function, the helpers that its line calls, and its caller in `home`."""
    own = [frame for frame in frames if not frame.f_code.co_filename.startswith(_NOT_THE_MODELS)]
    if not own:
        return
    inner, callers = own[0], [frame for frame in own[1:] if frame.f_code.co_filename == home]
    file = inner.f_code.co_filename
    yield _formula(file, inner.f_lineno, inner.f_code.co_qualname, inner.f_locals)
    text = linecache.getline(file, inner.f_lineno)
    for name in (name for name in inner.f_code.co_names if f"{name}(" in text):
        yield _of_function(inner.f_globals.get(name), {})
    for frame in callers[:1]:
        yield _formula(home, frame.f_lineno, frame.f_code.co_qualname, frame.f_locals)


def _of_function(function: Any, names: Mapping[str, Any]) -> Formula | None:
    if not inspect.isfunction(function):
        return None
    code = inspect.unwrap(function).__code__
    if code.co_filename.startswith(_NOT_THE_MODELS):
        return None
    last = max(line for *_, line in code.co_lines() if line)
    return _formula(code.co_filename, last, code.co_qualname, names)


def _formula(file: str, line: int, function: str, names: Mapping[str, Any]) -> Formula | None:
    if not (code := _code_around(file, line)):
        return None
    shown = ((".".join(path), _shown(path, names)) for path in _paths_read(code))
    return Formula(
        file=from_package(file, []),
        line=line,
        function=function.partition(".<")[0],  # a lambda goes by the function that holds it
        code=code,
        values={name: text for name, text in shown if text},
    )


@cache
def _functions_in(file: str) -> list[ast.FunctionDef]:
    """Parse them without docstrings, decorators and annotations. The outer ones come first."""
    nodes = list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            node.body = node.body[1:] if ast.get_docstring(node) else node.body
            node.decorator_list, node.returns = [], None
        elif isinstance(node, ast.arg):
            node.annotation = None
    return [node for node in nodes if isinstance(node, ast.FunctionDef)]


@cache
def _code_around(file: str, line: int) -> str:
    """Give the function that holds a line. Of a long one, give the part around that line."""
    holding = (f for f in _functions_in(file) if f.lineno <= line <= (f.end_lineno or 0))
    if not (function := next(holding, None)):
        return ""
    signature, *body = filter(None, ast.unparse(function).splitlines())
    if len(body) >= MOST_LINES:
        earlier = [node for node in function.body if (node.end_lineno or 0) < line]
        at = sum(len(ast.unparse(node).splitlines()) for node in earlier)
        start = max(min(at - MOST_LINES // 2, len(body) - MOST_LINES), 0)
        end = start + MOST_LINES
        body = [*([_GAP] if start else []), *body[start:end], *([_GAP] if body[end:] else [])]
    return "\n".join([signature, *body])


@cache
def _paths_read(code: str) -> list[tuple[str, ...]]:
    """List the arguments that a function's body reads, and the attributes of those."""
    signature, _, body = code.partition("\n")
    body = re.sub(r"getattr\(([\w.]+), '(\w+)'", r"\1.\2", body)
    arguments = set(re.findall(r"\w+", signature))
    paths = (tuple(dotted.split(".")) for dotted in re.findall(r"\w+(?:\.\w+)*", body))
    starts = (path[: at + 1] for path in paths if path[0] in arguments for at in range(len(path)))
    return list(dict.fromkeys(starts))


def _shown(path: tuple[str, ...], names: Mapping[str, Any]) -> str:
    """Write a value that is the same for any input. Give nothing for any other."""
    value = names.get(path[0])
    for name in path[1:]:
        if not isinstance(value, nn.Module | PreTrainedConfig) or not hasattr(value, name):
            return ""
        value = getattr(value, name)
    is_attribute = len(path) > 1
    if is_attribute and isinstance(value, Tensor) and value.numel() == 1 and not value.is_meta:
        return f"{value.item():.7g}" + (" (a weight)" if isinstance(value, nn.Parameter) else "")
    if not _is_plain(value) or (not is_attribute and not isinstance(value, int | float | str)):
        return ""
    text = repr(value)
    return text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}..."


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, int | float | str)
