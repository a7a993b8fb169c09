"""Fills the templates. Whatever came from a user or a model is escaped."""

import re
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

# An underscore inside a word is plain text to GitHub; `@` and `#` would notify people.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<!\w)_|_(?!\w)")


class _Block(str):
    """Markdown that is already safe."""


def escape_markdown(value: Any) -> str:
    if isinstance(value, _Block):
        return value
    text = _MARKUP.sub(lambda match: f"\\{match[0]}", " ".join(str(value).splitlines()))
    return re.sub(r"[@#](?=\w)", lambda match: f"{match[0]}<!-- -->", text)


def code_block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return _Block(f"{fence}\n{text}\n{fence}")


def render(name: str, context: dict[str, Any]) -> tuple[str, str]:
    """Return the HTML and the Markdown of that template."""
    shared: dict[str, Any] = {
        "loader": PackageLoader("maxparity.report"),
        "undefined": StrictUndefined,
        "trim_blocks": True,
        "lstrip_blocks": True,
    }
    html, markdown = (
        Environment(autoescape=True, **shared),
        Environment(finalize=escape_markdown, **shared),
    )
    html.globals["version"] = markdown.globals["version"] = version("maxparity")
    markdown.filters["block"] = code_block
    return (
        html.get_template(f"{name}.html.j2").render(context),
        markdown.get_template(f"{name}.md.j2").render(context),
    )
