"""What report.html and report.md show."""

import base64
import hashlib
import json
from collections import defaultdict
from functools import partial
from importlib.resources import files

from maxparity.checks.evidence import Evidence
from maxparity.records.diagnosis import AuditRow
from maxparity.records.naming import family, name_sites, overlap
from maxparity.records.plan import ModelFiles
from maxparity.records.sites import Match
from maxparity.records.verdict import Finding, Verdict
from maxparity.report.heat import heat_data
from maxparity.report.history import Changes
from maxparity.report.plot import depth_chart
from maxparity.report.privacy import Scrubber
from maxparity.report.render import render
from maxparity.report.tap_table import (
    HEADINGS,
    PLAIN_HEADINGS,
    Row,
    all_rows,
    main_rows,
    plain_cells,
)
from maxparity.report.texts import texts_of
from maxparity.report.wording import STATUSES, headline


def render_pages(
    evidence: Evidence, verdict: Verdict, changes: Changes | None, scrub: Scrubber
) -> tuple[str, str]:
    """Return the HTML and the Markdown."""
    rows = all_rows(evidence)
    script = files("maxparity.report").joinpath("templates/report.js").read_text("utf-8")
    context = {
        "verdict": verdict,
        "headline": headline(verdict),
        "statuses": STATUSES,
        "row_of": partial(_row_of, rows),
        "audit": _grouped_weights(evidence.diagnosis.weights) if evidence.diagnosis else [],
        "evidence": evidence,
        "changes": changes,
        "diagnosis": evidence.diagnosis,
        "headings": HEADINGS,
        "plain_headings": PLAIN_HEADINGS,
        "rows": rows,
        "first_row": next((row for row in rows if row.is_fault), None),
        "main_rows": main_rows(evidence),
        "baseline_rows": list(map(plain_cells, evidence.baseline.taps))
        if evidence.baseline
        else [],
        "chart": depth_chart(rows),
        "heat": evidence.shown and rows and heat_data(evidence.shown.folder, rows, evidence.probes),
        "script": script,
        "script_digest": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "texts": texts_of(evidence),
        "matches": _grouped(evidence.matches),
        "provenance": {label: scrub(text) for label, text in _provenance(evidence).items()},
        "name_sites": name_sites,
        "repr": repr,
    }
    return render("report", context)


def _row_of(rows: list[Row], finding: Finding) -> int | None:
    """Return the place of the first faulty tap that a finding concerns."""
    faulty = ((at, row.local.site) for at, row in enumerate(rows) if row.is_fault)
    return next((at for at, site in faulty if any(overlap(site, s) for s in finding.sites)), None)


def _grouped_weights(rows: list[AuditRow]) -> list[tuple[str, AuditRow]]:
    groups: dict[tuple[object, ...], list[AuditRow]] = defaultdict(list)
    for row in rows:
        groups[family(row.weight), row.difference, row.unused, row.at_fault].append(row)
    return [(name_sites(row.weight for row in group), group[0]) for group in groups.values()]


def _grouped(matches: list[Match]) -> list[tuple[str, str, str]]:
    groups: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for match in matches:
        candidate = " to ".join(map(family, match.candidate.split(" to ")))
        groups[family(match.reference), candidate, match.how].append(match.reference)
    return [(name_sites(sites), candidate, how) for (_, candidate, how), sites in groups.items()]


def _provenance(evidence: Evidence) -> dict[str, str]:
    plan = evidence.plan
    candidate, reference, port = plan.candidate, plan.reference, plan.candidate.port
    facts = {
        "Model": _model(candidate.model),
        "Candidate": (
            f"{evidence.preflight.architecture} ({evidence.preflight.module_api}), "
            f"{candidate.encoding} on {'pretend ' * candidate.is_pretend}{candidate.devices}"
        ),
        "Traced for": candidate.target.name if candidate.target and plan.traces else "",
        "Port": f"{port.source.name}, digest {port.digest[:12]}" if port else "none",
        "max_args": json.dumps(candidate.max_args) if candidate.max_args else "",
        "Candidate's libraries": _pairs(candidate.environment.versions, " "),
        "Reference": f"{_model(reference.model)}, {reference.attention} attention",
        "Reference's libraries": _pairs(reference.environment.versions, " "),
        "Trusted reference": plan.baseline.name if plan.baseline else "",
        "Quantisation": str(candidate.quantisation or ""),
        "MODULAR_DEBUG": _pairs(candidate.debug, "=").replace("=,", ",").rstrip("="),
        "Control": _control(evidence),
        "Hardware": ", ".join(plan.hardware.values()),
        "Settings": _pairs(plan.settings, "="),
    }
    return {label: text for label, text in facts.items() if text}


def _control(evidence: Evidence) -> str:
    control, name = evidence.plan.control, evidence.validation.control
    return _model(control) if control and control.name == name else name


def _model(model: ModelFiles) -> str:
    return f"{model.name} at {model.commit}" if model.commit else f"{model.name} (local)"


def _pairs(values: dict[str, str], joint: str) -> str:
    return ", ".join(f"{name}{joint}{value}" for name, value in values.items())
