"""Judges faults that other runtimes had, each rebuilt in a PyTorch candidate in float32.

    python -m benchmarks.real_faults [NAME ...]

Every stage is stored, so an interrupted run resumes.
"""

import argparse
import re
from collections import Counter
from pathlib import Path

from benchmarks.families import FAMILIES, seeded
from benchmarks.reported.cases import REPORTED
from benchmarks.running import run_stages
from maxparity.errors import MaxparityError
from maxparity.pipeline.report import write_reports
from maxparity.records.sites import name_sites


def score(case, verdict):
    lines = case.lines()

    def has_site(finding):
        return bool(finding.sites) and all(re.match(case.site, site) for site in finding.sites)

    def has_line(finding):
        source = finding.reference_source
        frames = [source, *source.stack] if source else []
        return any(f.file.endswith(case.file.name) and f.line in lines for f in frames)

    def is_right(finding):
        is_its = has_line(finding) if finding.cause == "operation" else finding.cause in case.causes
        return has_site(finding) and is_its

    findings = verdict.findings
    confirmed = [finding for finding in findings if finding.status == "confirmed"]
    return {
        "detected": verdict.verdict == "graph",
        "right site": bool(findings) and all(map(has_site, findings)),
        "explained": any(is_right(finding) and has_line(finding) for finding in confirmed),
        "wrong confirmed": not all(map(is_right, confirmed)),
    }


def judge(name, case, folder):
    home = folder / "real_faults" / name
    settings = {
        "model": seeded(home / "model", case.family),
        "control_model": seeded(folder / "models/llama", FAMILIES["llama"]),
        "candidate_patch": case.write(home / "port"),
        "out": home / "out",
        "store": folder / "store",
    }
    settings |= {"candidate_backend": "torch", "candidate_attention": "eager", "devices": "cpu"}
    settings |= {"encoding": "float32", "check_text": "false"}
    return write_reports(run_stages({key: str(value) for key, value in settings.items()}))[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(REPORTED))
    parser.add_argument("--folder", type=Path, default=Path("results/benchmark"))
    given, totals = parser.parse_args(), Counter()
    for name in given.names:
        try:
            verdict = judge(name, REPORTED[name], given.folder.absolute())
        except MaxparityError as error:
            print(f"{name} | no verdict: {error}", flush=True)
            totals["faults"] += 1
            continue
        totals.update({"faults": True} | (scores := score(REPORTED[name], verdict)))
        told = [
            f"{f.cause} ({f.status}) {name_sites(f.sites)}"
            + (f" line {f.reference_source.line}" if f.reference_source else "")
            for f in verdict.findings
        ]
        cells = [name, "; ".join(told), ", ".join(key for key in scores if scores[key])]
        print(" | ".join(cells), flush=True)
    print(", ".join(f"{name}: {int(count)}" for name, count in totals.items()))


if __name__ == "__main__":
    main()
