"""Judges faults from public reports, each rebuilt as a MAX port and traced.

    python -m benchmarks.real_ports [--settings] [NAME ...]

Every stage is stored, so an interrupted run resumes.
"""

import argparse
import json
import shlex
from collections import Counter
from pathlib import Path

from benchmarks.reported.ports import PORTS
from benchmarks.running import run_stages
from benchmarks.traced import settings_of
from maxparity.errors import MaxparityError
from maxparity.pipeline.report import write_reports
from maxparity.records.sites import name_sites, overlap
from maxparity.store.digests import digest_value


def settings_for(name, folder):
    """Write the case's checkpoint and port, and return the settings that check them."""
    case, home = PORTS[name], folder / "real_ports" / name
    checkpoints = folder / "real_ports" / "checkpoints" / digest_value(case.config)[:8]
    places = {"out": home / "out", "store": folder / "store"}
    places["custom_architectures"] = case.write(home / f"port_{name}")
    settings = settings_of(case.row, checkpoints, **case.config)
    return settings | {key: str(path) for key, path in places.items()}


def score(case, verdict):
    def has_site(finding):
        is_its = (any(overlap(own, site) for site in case.sites) for own in finding.sites)
        return bool(finding.sites) and all(is_its)

    def has_line(finding):
        source = finding.source
        return bool(source) and source.file.endswith(case.file) and source.line in case.lines()

    findings = verdict.findings
    confirmed = [finding for finding in findings if finding.status == "confirmed"]
    return {
        "detected": verdict.verdict == case.verdict,
        "right site": bool(findings) and all(map(has_site, findings)),
        "deciding line": any(map(has_line, findings)),
        "confirmed": bool(confirmed),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PORTS))
    parser.add_argument("--folder", type=Path, default=Path("results/benchmark"))
    parser.add_argument("--settings", action="store_true", help="only print those of maxparity run")
    given, totals = parser.parse_args(), Counter()
    for name in given.names:
        settings = settings_for(name, given.folder.absolute())
        if given.settings:
            values = {k: v if isinstance(v, str) else json.dumps(v) for k, v in settings.items()}
            print(shlex.join(f"{key}={value}" for key, value in values.items()))
            continue
        try:
            verdict = write_reports(run_stages(settings))[0]
        except MaxparityError as error:
            print(f"{name} | no verdict: {error}", flush=True)
            totals["faults"] += 1
            continue
        totals.update({"faults": True} | (scores := score(PORTS[name], verdict)))
        told = [
            f"{f.cause} ({f.status}) {name_sites(f.sites)}"
            + (f" {f.source.file}:{f.source.line}" if f.source else "")
            for f in verdict.findings
        ]
        cells = [name, "; ".join(told), ", ".join(key for key in scores if scores[key])]
        print(" | ".join(cells), flush=True)
    print(", ".join(f"{name}: {int(count)}" for name, count in totals.items()))


if __name__ == "__main__":
    main()
