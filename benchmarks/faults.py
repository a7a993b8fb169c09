"""Runs the planted faults and prints the table of docs/benchmarks.md.

    python -m benchmarks.faults traced   real MAX ports, traced for a GPU in bfloat16
    python -m benchmarks.faults max      the same ports, compiled with taps in float32
    python -m benchmarks.faults torch    the same faults in PyTorch, in bfloat16

Every stage is stored, so an interrupted run resumes. Case names after the back end select cases.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.cases import CASES, Case
from benchmarks.ports import RUNS, case_settings
from benchmarks.running import run_stages
from maxparity.api import open_run
from maxparity.pipeline.report import write_reports

# torch.testing's relative tolerance is far too tight for a whole model; these are common choices.
ALLCLOSE = {"float32": {"rtol": 1e-3, "atol": 1e-3}, "bfloat16": {"rtol": 5e-2, "atol": 5e-2}}


@dataclass
class Score:
    case: Case
    flagged: bool
    right_sites: bool
    confirmed: bool  # every planted cause, at all its sites
    wrongly_confirmed: bool
    cosine_flags: bool
    allclose_flags: bool
    reported: str


def planted_site(site, planted):
    """A projection inside a faulty sublayer counts as that sublayer. Nothing coarser counts."""
    parent = site.rpartition(".")[0]
    return parent if site.endswith("_proj") and parent in planted else site


def is_clean(verdict):
    """A traced graph alone is never parity."""
    return verdict.gates["check_graph"] and not verdict.findings


def score(case, verdict, run, encoding):
    planted = {site for sites in case.expected.values() for site in sites}
    found = {planted_site(site, planted) for f in verdict.findings for site in f.sites}
    confirmed = {
        (f.cause, planted_site(site, planted))
        for f in verdict.findings
        for site in f.sites
        if f.status == "confirmed"
    }
    wanted = {(c or "operation", site) for c, sites in case.expected.items() for site in sites}
    pairs = {
        tap: [
            run.tensor(side, tap, "short").astype(np.float64) for side in ("candidate", "reference")
        ]
        for tap in [
            "embed_tokens:out",
            *(f"layers.{n}:out" for n in range(4)),
            "norm:out",
            "logits",
        ]
    }
    pairs["logits"] = [rows[-1] for rows in pairs["logits"]]
    with np.errstate(all="ignore"):
        cosines = [np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs.values()]
    return Score(
        case=case,
        flagged=not is_clean(verdict),
        right_sites=found == planted,
        confirmed=wanted <= confirmed,
        wrongly_confirmed=bool(confirmed - wanted),
        cosine_flags=not all(cosine >= 0.99 for cosine in cosines),
        allclose_flags=not np.allclose(*pairs["logits"], **ALLCLOSE[encoding]),
        reported="; ".join(map(_describe, verdict.findings)) or verdict.verdict,
    )


def _describe(finding):
    line = f" [{finding.source.text}]" if finding.source else ""
    return f"{finding.cause} {finding.status} {','.join(finding.sites)}{line}"


def print_table(scores):
    print("| Ports | Count | maxparity flags | Exact sites | Cause confirmed | Wrong `confirmed` "
          "| Cosine flags | `allclose` flags |")  # fmt: skip
    print("|---" * 8 + "|")
    for group in ("single", "stacked", "outside", "correct"):
        rows = [row for row in scores if row.case.group == group]
        columns = ["flagged", "right_sites", "confirmed", "wrongly_confirmed"]
        counts = [
            sum(getattr(r, c) for r in rows) for c in [*columns, "cosine_flags", "allclose_flags"]
        ]
        print(f"| {group} | {len(rows)} | {' | '.join(map(str, counts))} |")


def is_miss(row):
    is_right = row.flagged == bool(row.case.expected) and row.right_sites
    return not is_right or row.wrongly_confirmed or not row.confirmed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=RUNS)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--folder", type=Path, default=Path("results/benchmark"))
    arguments = parser.parse_args()
    scores = []
    # Weights that are rounded to bfloat16 are no fault where that is the encoding.
    for case in (c for c in CASES if (c.name, arguments.backend) != ("rounded", "traced")):
        if case.name in arguments.names or not arguments.names:
            settings = case_settings(case, arguments.backend, arguments.folder.absolute())
            verdict, _ = write_reports(run_stages(settings))
            scores.append(score(case, verdict, open_run(settings["out"]), settings["encoding"]))
            print(
                "MISS" if is_miss(scores[-1]) else "ok  ",
                case.name,
                "->",
                scores[-1].reported,
                flush=True,
            )
    print_table(scores)


if __name__ == "__main__":
    main()
