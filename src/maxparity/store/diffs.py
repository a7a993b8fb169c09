"""Makes and applies unified diffs of Python files, byte for byte as `patch -p1` reads them.

A diff keeps its file's line endings. As text it is decoded as Python decodes that file.
"""

import difflib
import io
import os
import tokenize
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby, islice
from typing import NamedTuple

from unidiff.constants import LINE_TYPE_NO_NEWLINE
from unidiff.patch import Hunk, PatchSet

Files = Mapping[str, bytes]  # by their paths from the port's folder on

_NO_NEWLINE = "\n\\ No newline at end of file\n"


class _Edit(NamedTuple):
    file: str
    start: int  # how many lines come before it
    removed: tuple[str, ...]
    added: tuple[str, ...]

    @property
    def end(self) -> int:
        return self.start + len(self.removed)

    def overlaps(self, other: "_Edit") -> bool:
        return self.file == other.file and self.start < other.end and other.start < self.end


def unified_diff(name: str, before: bytes, after: bytes) -> str:
    """Return the diff of one file that has changed. Those of several files can be joined."""
    return _header(name) + _hunks(before, after)


def diff_as_bytes(before: Files, after: Files) -> bytes:
    """Return the diff of all that have changed, with each file's lines in its own encoding."""
    return b"".join(
        os.fsencode(_header(name)) + _hunks(old, after[name]).encode(_encoding(old))
        for name, old in sorted(before.items())
        if old != after[name]
    )


def apply_together(files: Files, patches: Iterable[str]) -> tuple[dict[str, bytes], list[str]]:
    """Apply patches that were each made against `files`. Return the result, and those applied.

    An edit that two of them share is made once. A patch is left out whole if it does not fit
    the files, or if it changes a line that an earlier one changes in another way.
    """
    taken: list[_Edit] = []
    applied = []
    for patch in patches:
        new = [edit for edit in _edits(patch) if edit not in taken]
        if all(_fits(edit, files) and not any(map(edit.overlaps, taken)) for edit in new):
            taken += new
            applied.append(patch)
    patched = dict(files)
    for name in {edit.file for edit in taken}:
        lines = _lines(files[name])
        own = sorted((e for e in taken if e.file == name), key=lambda e: (e.start, e.end))
        for edit in reversed(own):
            lines[edit.start : edit.end] = edit.added
        patched[name] = "".join(lines).encode(_encoding(files[name]))
    return patched, applied


def without_context(patch: str) -> str:
    """Return the same edits, with none of the lines around them."""
    parts = []
    for name, edits in groupby(_edits(patch), lambda edit: edit.file):
        parts.append(_header(name))
        shift = 0
        for _, start, removed, added in edits:
            parts.append(f"@@ -{_range(start, removed)} +{_range(start + shift, added)} @@\n")
            parts += [_ended(f"-{line}") for line in removed]
            parts += [_ended(f"+{line}") for line in added]
            shift += len(added) - len(removed)
    return "".join(parts)


def _header(name: str) -> str:
    end = "\t\n" if " " in name else "\n"  # or `patch` ends the name at its first space
    return f"--- a/{name}{end}+++ b/{name}{end}"


def _hunks(before: bytes, after: bytes) -> str:
    lines = difflib.unified_diff(_lines(before), _lines(after))
    return "".join(map(_ended, islice(lines, 2, None)))


def _ended(line: str) -> str:
    return line if line.endswith("\n") else line + _NO_NEWLINE


def _range(start: int, lines: tuple[str, ...]) -> str:
    """An empty range is named by the line before it."""
    return f"{start + 1 if lines else start},{len(lines)}"


def _encoding(source: bytes) -> str:
    """A byte order mark stays part of the first line."""
    return tokenize.detect_encoding(io.BytesIO(source).readline)[0].removesuffix("-sig")


def _lines(source: bytes) -> list[str]:
    """Only a line feed ends a line of a diff, and `str.splitlines` knows many more."""
    return io.StringIO(source.decode(_encoding(source))).readlines()


def _fits(edit: _Edit, files: Files) -> bool:
    if edit.file not in files:
        return False
    return tuple(_lines(files[edit.file])[edit.start : edit.end]) == edit.removed


def _edits(patch: str) -> Iterator[_Edit]:
    for file in PatchSet(patch):
        for hunk in file:
            start = hunk.source_start - 1 if hunk.source_length else hunk.source_start
            for is_context, group in groupby(_marked_lines(hunk), lambda line: line[0] == " "):
                lines = list(group)
                old = tuple(text for mark, text in lines if mark != "+")
                if not is_context:
                    new = tuple(text for mark, text in lines if mark == "+")
                    yield _Edit(file.path, start, old, new)
                start += len(old)


def _marked_lines(hunk: Hunk) -> list[tuple[str, str]]:
    """Return each line's mark, and its text as the file has it."""
    lines: list[tuple[str, str]] = []
    for line in hunk:
        if line.line_type == LINE_TYPE_NO_NEWLINE:
            mark, text = lines.pop()
            lines.append((mark, text.removesuffix("\n")))
        else:
            lines.append((line.line_type, line.value))
    return lines
