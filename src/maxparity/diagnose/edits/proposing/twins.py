"""Writes for the keys the statement that the port has only for the values, and the like."""

import ast
import re
from collections.abc import Iterator
from itertools import permutations

from maxparity.diagnose.edits.watching.scopes import UNKNOWN, value_of
from maxparity.diagnose.edits.watching.statements import Statement

_ROLES = ([("q", "query"), ("k", "key"), ("v", "value")], [("gate",), ("up",)])
_NAME = re.compile(r"(?<![\w.])[A-Za-z_][\w.]*(?![\w.]|=[^=])")  # with its attributes


def twins(statement: Statement) -> Iterator[str]:
    """Yield those that the function lacks. Only a step that updates or stores has a twin."""
    node, function = statement.node, statement.function
    if not (function and isinstance(node, ast.Assign | ast.Expr)):
        return
    text = statement.file.text(node)
    for roles in _ROLES:
        for old, new in permutations(roles, 2):
            twin, renamed = _renamed(text, dict(zip(old, new, strict=True)), statement)
            if len(renamed) > 1 and _is_new(twin, renamed, statement.file.text(function)):
                yield twin


def _renamed(text: str, words: dict[str, str], statement: Statement) -> tuple[str, set[str]]:
    """A name changes only into one that exists."""
    renamed: set[str] = set()

    def rename(found: re.Match[str]) -> str:
        name = re.sub("[A-Za-z]+", lambda word: words.get(word[0], word[0]), found[0])
        if name == found[0] or name.endswith("."):
            return found[0]
        if value_of(ast.parse(name, mode="eval").body, statement.scopes[0]) is UNKNOWN:
            return found[0]
        renamed.add(name)
        return name

    return _NAME.sub(rename, text), renamed


def _is_new(twin: str, renamed: set[str], function: str) -> bool:
    """It must call something that the function never calls."""
    return any(f"{name}(" in twin and f"{name}(" not in function for name in renamed)
