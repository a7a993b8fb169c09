"""The summary of a sheet of cases."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from maxparity.records.verdict import Verdict
from maxparity.report.brief import Brief
from maxparity.report.terminal import printable
from maxparity.store import layout
from maxparity.store.digests import write_atomically

NO_VERDICT = "no verdict"


def write_summary(out: Path, outcomes: Mapping[str, Verdict | str]) -> str:
    """Take each case's verdict, or why it has none. Return the text for the terminal."""
    rows = [
        [name, NO_VERDICT, found]
        if isinstance(found, str)
        else [name, found.verdict, found.summary]
        for name, found in outcomes.items()
    ]
    counts = ", ".join(f"{n} {verdict}" for verdict, n in Counter(row[1] for row in rows).items())
    pages = {name: f"{name}/{layout.REPORT_HTML}" for name in outcomes}
    html, markdown = Brief(
        title=f"{len(rows)} cases",
        summary=f"{counts}.",
        headings=["case", "verdict", "summary"],
        rows=[[name, verdict, text.partition("\n")[0]] for name, verdict, text in rows],
        links={name: page for name, page in pages.items() if (out / page).exists()},
    ).render()
    cases = [
        {"name": name, "verdict": None if verdict == NO_VERDICT else verdict, "summary": text}
        for name, verdict, text in rows
    ]
    listing = json.dumps({"schema": 1, "cases": cases}, indent=2).encode()
    for name, data in zip(layout.SUMMARIES, (listing, markdown, html), strict=True):
        write_atomically(out / name, data)
    lines = [f"{name}: {verdict}. {text}" for name, verdict, text in rows]
    return printable("\n".join([*lines, f"summary: {counts}. See {out / layout.SUMMARIES[-1]}"]))
