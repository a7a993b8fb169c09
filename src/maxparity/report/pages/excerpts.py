"""The function around a finding's line of source."""

import ast
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from maxparity.records.verdict import Source
from maxparity.report.privacy import Scrubber

REACH = 20  # lines on each side of the marked one
_PUBLIC = ("max/", "transformers/")


@dataclass(frozen=True)
class Excerpt:
    source: Source
    lines: dict[int, str]

    @property
    def is_private(self) -> bool:
        return not self.source.file.startswith(_PUBLIC)


def excerpt(source: Source | None, roots: Iterable[Path], scrub: Scrubber) -> Excerpt | None:
    """Take only a file that still has the line as it ran."""
    if source is None:
        return None
    for root in roots:
        # That side's Python may be newer than this one.
        with suppress(OSError, IndexError, SyntaxError):
            text = decode_source((root / source.file).read_bytes())
            lines = text.split("\n")
            if scrub(lines[source.line - 1].strip()[:300]) == source.text:
                first, last = _function_around(text, source.line)
                shown = textwrap.dedent("\n".join(map(scrub, lines[first - 1 : last])))
                return Excerpt(source, dict(enumerate(shown.split("\n"), first)))
    return None


def _function_around(text: str, line: int) -> tuple[int, int]:
    functions = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef))
    spans = ((node.lineno, node.end_lineno or node.lineno) for node in functions)
    first, last = max((s for s in spans if s[0] <= line <= s[1]), default=(line, line))
    return max(first, line - REACH), min(last, line + REACH)
