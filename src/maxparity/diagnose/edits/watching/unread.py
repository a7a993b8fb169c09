"""Finds variables that the port computes and never reads. A step may be missing after them."""

import ast
from functools import lru_cache

from maxparity.diagnose.edits.watching.statements import (
    Function,
    SourceFile,
    Statement,
    parameters_in,
)


def loose_ends(near: Statement) -> list[Statement]:
    """List the statements of its function that ran for nothing.

    To unpack more than is needed is no mistake, and nor is to loop without counting.
    """
    found = unread_in(near.file, near.function) if near.function else []
    unread = [own for own, name in found if own and own.given_to == name]
    body = (own for own in near.file.statements if own.function is near.function and own.scopes)
    stubs = [own for own in body if isinstance(own.node, ast.Pass)]
    return [*(own for own in unread if isinstance(own.node, ast.Assign | ast.AnnAssign)), *stubs]


@lru_cache(maxsize=1)
def unread_before(statement: Statement) -> list[str]:
    """Name those that its function has computed by then, in their order."""
    found = unread_in(statement.file, statement.function) if statement.function else []
    body = (own for own in statement.file.statements if own.function is statement.function)
    earlier = [own for own in body if own.scopes and own.node.lineno < statement.node.lineno]
    return [
        name
        for own, name in found
        if own is next((other for other in reversed(earlier) if other.stores(name)), None)
    ]


@lru_cache(maxsize=8)
def unread_in(file: SourceFile, function: Function) -> list[tuple[Statement | None, str]]:
    """Give each with its statement, which a parameter lacks.

    A read in another branch counts, and a write there does not.
    """
    body = [own for own in file.statements if own.function is function]
    names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
    loops = [node for node in ast.walk(function) if isinstance(node, ast.For | ast.While)]
    holders = ((node, part) for node in ast.walk(function) for part in ("body", "orelse"))
    blocks = [own for node, part in holders if type(own := getattr(node, part, None)) is list]

    def is_read(name: str, after: Statement) -> bool:
        first, last = after.node.lineno, after.node.end_lineno or 0
        # By the line, with a statement's reads before its writes.
        uses = [(n.lineno, False) for n in names if n.id == name and isinstance(n.ctx, ast.Load)]
        for own in (own for own in body if own.stores(name)):
            is_update = isinstance(own.node, ast.AugAssign)
            if is_update or any(own.node in block and _holds(block, first) for block in blocks):
                uses.append((own.node.end_lineno or 0, not is_update))
        around = (loop for loop in loops if loop.lineno < first <= (loop.end_lineno or 0))
        starts = [last + 1, *(loop.lineno for loop in around)]
        nearest = (min((use for use in uses if use[0] >= start), default=None) for start in starts)
        return any(use and not use[1] for use in nearest)

    loaded = {node.id for node in names if isinstance(node.ctx, ast.Load)}
    unused = [(None, name) for name in parameters_in(function) if name not in loaded]
    stored = ((own, name) for own in body if own.scopes for name in own.variables)
    found = (*unused, *((own, name) for own, name in stored if not is_read(name, own)))
    return [(own, name) for own, name in found if not name.startswith("_")]


def _holds(block: list[ast.stmt], line: int) -> bool:
    return block[0].lineno <= line <= (block[-1].end_lineno or 0)
