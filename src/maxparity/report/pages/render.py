"""Fills the templates. Whatever came from a user or a model is escaped."""

import re
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from maxparity.records.verdict import Finding
from maxparity.report.patches import patch_lines

# An underscore inside a word is plain text to GitHub; `@` and `#` would notify people.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<!\w)_|_(?!\w)")


class _Block(str):
    """Markdown that is already safe."""


def escape_markdown(value: Any) -> str:
    if isinstance(value, _Block):
        return value
    text = _MARKUP.sub(lambda match: f"\\{match[0]}", " ".join(str(value).splitlines()))
    return re.sub(r"[@#](?=\w)", lambda match: f"{match[0]}<!-- -->", text)


def code_block(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return _Block(f"{fence}{language}\n{text}\n{fence}")


def render(name: str, context: dict[str, Any]) -> tuple[str, str]:
    """Return the HTML and the Markdown of that template."""
    markdown = _environment(is_html=False).get_template(f"{name}.md.j2")
    return render_html(name, context), markdown.render(context)


def render_html(name: str, context: dict[str, Any]) -> str:
    return _environment(is_html=True).get_template(f"{name}.html.j2").render(context)


@cache
def _environment(is_html: bool) -> Environment:
    environment = Environment(
        loader=PackageLoader("maxparity.report"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        autoescape=is_html,
        finalize=None if is_html else escape_markdown,
    )
    environment.filters |= {"block": code_block, "as_is": _Block}  # the latter for a macro's text
    environment.filters["patch_lines"] = patch_lines
    return environment


@dataclass(frozen=True)
class Brief:
    title: str
    summary: str
    findings: list[Finding] = field(default_factory=list)
    headings: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)  # a row's first cell -> a relative path
    blocks: dict[str, str] = field(default_factory=dict)  # title -> text, shown as it is
    is_numeric: bool = True  # the rows hold figures, and not sentences

    def render(self) -> tuple[bytes, bytes]:
        """Return the HTML and the Markdown."""
        html, markdown = render("brief", {"page": self})
        return html.encode(), markdown.encode()
