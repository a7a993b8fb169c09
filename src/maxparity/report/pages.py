"""report.html and report.md. Whatever came from a user or a model is escaped."""

import json
import re
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from maxparity.records.naming import name_sites
from maxparity.records.plan import ModelFiles
from maxparity.records.verdict import Verdict
from maxparity.report.evidence import Evidence
from maxparity.report.history import Changes
from maxparity.report.plot import depth_chart
from maxparity.report.privacy import Scrubber
from maxparity.report.table import HEADINGS, all_rows, main_rows

# An underscore inside a word is plain text to GitHub; `@` and `#` would notify people.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<!\w)_|_(?!\w)")


def escape_markdown(value: Any) -> str:
    text = _MARKUP.sub(lambda match: f"\\{match[0]}", " ".join(str(value).splitlines()))
    return re.sub(r"[@#](?=\w)", lambda match: f"{match[0]}<!-- -->", text)


def render_pages(
    evidence: Evidence, verdict: Verdict, changes: Changes | None, scrub: Scrubber
) -> tuple[str, str]:
    """Return the HTML and the Markdown."""
    rows = all_rows(evidence)
    context = {
        "verdict": verdict,
        "evidence": evidence,
        "changes": changes,
        "diagnosis": evidence.diagnosis,
        "headings": HEADINGS,
        "rows": rows,
        "main_rows": main_rows(evidence),
        "chart": depth_chart(rows),
        "provenance": {label: scrub(text) for label, text in _provenance(evidence).items()},
        "name_sites": name_sites,
        "repr": repr,
    }
    shared: dict[str, Any] = {
        "loader": PackageLoader("maxparity.report"),
        "undefined": StrictUndefined,
        "trim_blocks": True,
        "lstrip_blocks": True,
    }
    html = Environment(autoescape=True, **shared).get_template("report.html.j2")
    markdown = Environment(finalize=escape_markdown, **shared).get_template("report.md.j2")
    return html.render(context), markdown.render(context)


def _provenance(evidence: Evidence) -> dict[str, str]:
    plan = evidence.plan
    candidate, reference, port = plan.candidate, plan.reference, plan.candidate.port
    facts = {
        "Model": _model(candidate.model),
        "Candidate": (
            f"{evidence.preflight.architecture} ({evidence.preflight.module_api}), "
            f"{candidate.encoding} on {candidate.devices}"
        ),
        "Port": f"{port.source.name}, digest {port.digest[:12]}" if port else "none",
        "max_args": json.dumps(candidate.max_args) if candidate.max_args else "",
        "Candidate's libraries": _pairs(candidate.environment.versions, " "),
        "Reference": f"{_model(reference.model)}, {reference.attention} attention",
        "Reference's libraries": _pairs(reference.environment.versions, " "),
        "Control": _model(plan.control),
        "Hardware": ", ".join(plan.hardware.values()),
        "Settings": _pairs(plan.settings, "="),
    }
    return {label: text for label, text in facts.items() if text}


def _model(model: ModelFiles) -> str:
    return f"{model.name} at {model.commit}" if model.commit else f"{model.name} (local)"


def _pairs(values: dict[str, str], joint: str) -> str:
    return ", ".join(f"{name}{joint}{value}" for name, value in values.items())
