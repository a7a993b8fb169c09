"""What report.html and report.md show."""

import base64
import hashlib
from collections import defaultdict
from dataclasses import dataclass
from importlib.resources import files

from maxparity.records.diagnosis import AuditRow, Divergence
from maxparity.records.probes import Probe
from maxparity.records.sites import Match, family, name_sites
from maxparity.records.verdict import Verdict
from maxparity.report.command import Command
from maxparity.report.history import Changes
from maxparity.report.next_steps import for_run
from maxparity.report.pages.cards import card_of
from maxparity.report.pages.charts import depth_chart, heat_data
from maxparity.report.pages.render import render, render_html
from maxparity.report.privacy import Scrubber
from maxparity.report.provenance import what_ran
from maxparity.report.tap_table import (
    PAGE_HEADINGS,
    PLAIN_HEADINGS,
    all_rows,
    main_rows,
    plain_cells,
)
from maxparity.report.words import headlines
from maxparity.report.words.registry import counted
from maxparity.verdict.run_results import RunResults

SHOWN_TOKENS = 60  # of the prompt's end


@dataclass(frozen=True)
class Pages:
    html: str
    markdown: str
    bundled_html: str  # of the port's code, it has only the lines that the findings name


def render_pages(
    run: RunResults, verdict: Verdict, changes: Changes | None, scrub: Scrubber
) -> Pages:
    rows = all_rows(run)
    cards = [card_of(*pair, run, rows, scrub) for pair in enumerate(verdict.findings)]
    script = files("maxparity.report").joinpath("templates/report.js").read_text("utf-8")
    port = verdict.provenance.port if verdict.provenance else None
    candidate = f"the port {port.name}" if port else "the model"
    framework = "MAX" if run.plan.candidate.backend == "max" else "PyTorch"
    context = {
        "verdict": verdict,
        "headline": headlines.headline(verdict, run.generates),
        "why": headlines.why_it_matters(verdict, run.generates),
        "checks": headlines.checks(run.generates),
        "statuses": headlines.STATUSES,
        "cards": cards,
        "next": for_run(run.plan, verdict, scrub),
        "reproduce": Command("", verdict.reproduce or ""),
        "audit": _grouped_weights(run.diagnosis.weights) if run.diagnosis else [],
        "run": run,
        "candidate": f"{candidate} in {framework}",
        "changes": changes,
        "diagnosis": run.diagnosis,
        "headings": PAGE_HEADINGS,
        "plain_headings": PLAIN_HEADINGS,
        "rows": rows,
        "main_rows": main_rows(rows, [card.row for card in cards if card.row]),
        "baseline_rows": list(map(plain_cells, run.baseline.taps)) if run.baseline else [],
        "chart": depth_chart(rows),
        "heat": run.shown and rows and heat_data(run.shown.folder, rows, run.probes),
        "script": script,
        "script_digest": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "texts": _texts(run) if run.generates else [],
        "matches": _grouped(run.matches),
        "provenance": {label: scrub(text) for label, text in what_ran(run).items()},
        "port": port,
        "name_sites": name_sites,
        "counted": counted,
        "repr": repr,
        "shows_port": True,
    }
    html, markdown = render("report", context)
    has_code = any(found.is_private for card in cards for found in card.excerpts if found)
    if has_code and not run.plan.config.get("audit_port"):
        return Pages(html, markdown, render_html("report", context | {"shows_port": False}))
    return Pages(html, markdown, html)


def _grouped_weights(rows: list[AuditRow]) -> list[tuple[str, str, bool]]:
    """Return the weights of each kind of difference, the difference, and whether it is a fault."""
    groups: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for row in rows:
        groups[row.difference, row.at_fault].append(row.weight)
    return [(name_sites(names), *kind) for kind, names in groups.items()]


def _grouped(matches: list[Match]) -> list[tuple[str, str, str]]:
    groups: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for match in matches:
        candidate = " to ".join(map(family, match.candidate.split(" to ")))
        groups[family(match.reference), candidate, match.how].append(match.reference)
    return [(name_sites(sites), candidate, how) for (_, candidate, how), sites in groups.items()]


@dataclass(frozen=True)
class Text:
    """Both sides' continuations of a probe."""

    probe: Probe
    prompt: str
    sides: dict[str, list[str]]
    step: int | None  # of the first difference
    divergence: Divergence | None


def _texts(run: RunResults) -> list[Text]:
    comparison = run.comparison
    generated = {g.probe: g for g in comparison.generations} if comparison else {}
    divergences = {d.probe: d for d in comparison.divergences} if comparison else {}
    texts = []
    for probe in run.probes:
        first, step = len(probe.prompt_ids), None
        sides = {"reference": probe.pieces[first:]}
        if found := generated.get(probe.name):
            sides["candidate"] = found.pieces
            pairs = enumerate(zip(found.ids, probe.continuation, strict=False))
            step = next(
                (at for at, (candidate, reference) in pairs if candidate != reference), None
            )
        prompt = "".join(probe.pieces[:first][-SHOWN_TOKENS:])
        if first > SHOWN_TOKENS:
            prompt = f"… {prompt}"
        texts.append(Text(probe, prompt, sides, step, divergences.get(probe.name)))
    return sorted(texts, key=lambda text: text.step is None)
