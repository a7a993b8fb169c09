"""A short page, for what has no full report."""

from dataclasses import dataclass, field

from maxparity.records.verdict import Finding
from maxparity.report.pages.render import render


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
