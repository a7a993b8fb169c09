"""Writes for the keys the statement that the port has only for the values, and the like."""

import ast
import copy
import re
from collections.abc import Iterator
from itertools import permutations

from maxparity.diagnose.edits.proposing.rewriting import Rewriter
from maxparity.diagnose.edits.watching.scopes import UNKNOWN, name_of, value_of
from maxparity.diagnose.edits.watching.statements import Function, Statement

_ROLES = ([("q", "query"), ("k", "key"), ("v", "value")], [("gate",), ("up",)])


def twins(statement: Statement) -> Iterator[str]:
    """Yield those that the function lacks. Only a step that updates or stores has a twin."""
    node, function = statement.node, statement.function
    if not (function and isinstance(node, ast.Assign | ast.Expr)):
        return
    for roles in _ROLES:
        for old, new in permutations(roles, 2):
            renamed = _renamed(dict(zip(old, new, strict=True)), statement)
            if len({*renamed.values()}) > 1 and _calls_anew(renamed, statement, function):
                yield Rewriter(statement).replace_all(renamed)


def _renamed(words: dict[str, str], statement: Statement) -> dict[ast.expr, str]:
    """A name changes only into one that exists."""
    found: dict[ast.expr, str] = {}
    for node in ast.walk(statement.node):
        if isinstance(node, ast.Name | ast.Attribute):
            old, other = name_of(node), copy.copy(node)
            new = re.sub("[A-Za-z]+", lambda word: words.get(word[0], word[0]), old)
            setattr(other, "id" if isinstance(node, ast.Name) else "attr", new)
            if new != old and value_of(other, statement.scopes[0]) is not UNKNOWN:
                found[node] = ast.unparse(other)
    return found


def _calls_anew(renamed: dict[ast.expr, str], statement: Statement, function: Function) -> bool:
    called = {ast.unparse(own.func) for own in ast.walk(function) if isinstance(own, ast.Call)}
    calls = (own for own in ast.walk(statement.node) if isinstance(own, ast.Call))
    return any(own.func in renamed and renamed[own.func] not in called for own in calls)
