"""Judges faults from public reports, each rebuilt as a MAX port, and scores them as mutations.

    python -m benchmarks.real_ports [--settings] [NAME ...]

A run resumes. Each verdict is kept as JSON under `--folder`.
"""

import argparse
import json
import shlex
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.mutations.family import Family
from benchmarks.mutations.results import judged_once, print_totals, row_of, scores_of
from benchmarks.reported.ports import PORTS, settings_for


def print_settings(name, folder):
    words = [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in settings_for(name, folder).items()
    ]
    print(shlex.join(words))


def judge_all(names, folder):
    totals = defaultdict(Counter)
    for name in names:
        case = PORTS[name]
        edit = case.edit()
        judged = judged_once(edit, Family(case.row, case.home(folder), case.package, **case.config))
        scores = scores_of(edit, judged)
        print(f"| {name} {row_of(edit, judged, scores)}", flush=True)
        for group in ("all", ""), ("tuned on" if case.is_tuned_on else "untuned", ""):
            totals[group].update(scores | {"seconds": judged.seconds})
    print_totals(totals)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--settings", action="store_true", help="only print those of maxparity run")
    parser.add_argument("--folder", type=Path, default=Path("results/benchmark"))
    given = parser.parse_args()
    if unknown := set(given.names) - set(PORTS):
        parser.error(f"{', '.join(sorted(unknown))}: not in benchmarks/reported/ports.py")
    names, folder = given.names or list(PORTS), given.folder.absolute()
    if given.settings:
        for name in names:
            print_settings(name, folder)
    else:
        judge_all(names, folder)


if __name__ == "__main__":
    main()
