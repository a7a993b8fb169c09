"""Turns a proposal that has passed into a record: its line, and its diff if it has one."""

from collections.abc import Sequence
from pathlib import Path

from maxparity.diagnose.edits.proposing.proposals import AS_PLAIN, Proposal
from maxparity.diagnose.edits.watching.scopes import is_number
from maxparity.records.evidence.edits import Mend, NoPatch
from maxparity.records.plan import Port
from maxparity.records.verdict import Frame, Source
from maxparity.stacks import from_package, text_at
from maxparity.store.diffs import unified_diff


def mend_of(own: Proposal, passed: Sequence[Proposal], port: Port | None) -> Mend:
    edit = own.edit
    at, name = _frame(own, port), _in_the_port(edit.path, port)
    rivals = [_frame(other, port) for other in passed if _is_rival(other, own)]
    return Mend(
        edit=edit,
        source=Source(
            file=at.file, line=at.line, text=text_at(str(edit.path), at.line), stack=[at]
        ),
        old=own.old,
        new=own.new,
        names=list(filter(None, (*own.names, own.given_to if own.values else ""))),
        numbers=list({value for value in own.values if is_number(value)}),
        diff=unified_diff(name, edit.path.read_bytes(), edit.applied()) if name else None,
        no_patch=own.no_patch or (None if name else NoPatch.NOT_THE_PORTS),
        rivals=list(dict.fromkeys(rivals)),
    )


def _is_rival(other: Proposal, own: Proposal) -> bool:
    """One value that is handed from line to line is one mistake, on the first of them."""
    is_same = other.part.statement is own.part.statement
    return not (is_same or own.hands_on(other)) and other.oddness <= own.oddness + AS_PLAIN


def _frame(own: Proposal, port: Port | None) -> Frame:
    homes = (port.snapshot.parent, port.source.parent) if port else ()
    file = from_package(str(own.part.statement.file.path), map(str, homes))
    return Frame(file=file, line=own.node.lineno)


def _in_the_port(path: Path, port: Port | None) -> str | None:
    """Name a file from the port's folder on. One that is installed loads from its source."""
    for home in (port.snapshot, port.source) if port else ():
        folder = home if home.is_dir() else home.parent
        if path.is_relative_to(folder):
            return path.relative_to(folder).as_posix()
    return None
