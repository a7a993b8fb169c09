"""Turns a proposal that has passed into a record: its line, and its diff if it has one."""

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path

from maxparity.diagnose.edits.proposing.proposals import AS_PLAIN, Proposal, values_of
from maxparity.diagnose.edits.watching.scopes import is_number, name_of
from maxparity.diagnose.edits.watching.statements import Statement
from maxparity.records.evidence.edits import Mend, NoPatch
from maxparity.records.plan import Port
from maxparity.records.verdict import Frame, Source
from maxparity.stacks import from_package, text_at
from maxparity.store.diffs import unified_diff


def mend_of(own: Proposal, passed: Sequence[Proposal], port: Port | None) -> Mend:
    edit = own.edit
    assert edit, "it was tried"
    name, rivals = _in_the_port(edit.path, port), [x for x in passed if _is_rival(x, own)]
    return Mend(
        edit=edit,
        source=source_of(own.part.statement, own.node.lineno, port),
        old=own.old,
        new=own.new,
        names=list(filter(None, (*own.names, own.given_to if own.values else ""))),
        numbers=list({value for value in own.values if is_number(value)}),
        rests_on={} if own.is_named else _rests_on(own),
        diff=unified_diff(name, edit.path.read_bytes(), edit.applied()) if name else None,
        no_patch=own.no_patch or (None if name else NoPatch.NOT_THE_PORTS),
        rivals=list({_frame(x.part.statement, x.node.lineno, port): 0 for x in rivals}),
    )


def _rests_on(own: Proposal) -> dict[str, float]:
    """A flag or a number that it writes out may stand for a setting with that value."""
    spare = (x for x in own.others if x.reads_spare and isinstance(x.values[0], int | float))
    found = {} if own.names else {other.names[0]: other.values[0] for other in spare}
    return found | dict.fromkeys(_factors_of_1(own.part.statement), 1)


def _factors_of_1(edited: Statement) -> Iterator[str]:
    """Name those of its function and its callers. With them, many a wrong formula comes right."""
    statements = edited.file.statements
    callers = {own.function for own in statements if edited.function in own.callees}
    for own in (own for own in statements if own.function in {edited.function, *callers}):
        for node in (node for node in ast.walk(own.node) if isinstance(node, ast.expr)):
            if name_of(node) and any(type(x) is float and x == 1 for x in values_of(node, own)):
                yield name_of(node)


def _is_rival(other: Proposal, own: Proposal) -> bool:
    """One value that is handed from line to line is one mistake, on the first of them."""
    is_same = other.part.statement is own.part.statement
    return not (is_same or own.hands_on(other)) and other.oddness <= own.oddness + AS_PLAIN


def source_of(statement: Statement, line: int, port: Port | None) -> Source:
    at, text = _frame(statement, line, port), text_at(str(statement.file.path), line)
    return Source(file=at.file, line=line, text=text, stack=[at])


def _frame(statement: Statement, line: int, port: Port | None) -> Frame:
    homes = (port.snapshot.parent, port.source.parent) if port else ()
    return Frame(file=from_package(str(statement.file.path), map(str, homes)), line=line)


def _in_the_port(path: Path, port: Port | None) -> str | None:
    """Name a file from the port's folder on. One that is installed loads from its source."""
    for home in (port.snapshot, port.source) if port else ():
        folder = home if home.is_dir() else home.parent
        if path.is_relative_to(folder):
            return path.relative_to(folder).as_posix()
    return None
