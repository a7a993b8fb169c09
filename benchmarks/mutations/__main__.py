"""Judges seeded, mechanical edits of MAX's own architectures, traced in bfloat16.

    python -m benchmarks.mutations [--seed N] [--each N] [--untuned] [--part K/N] [NAME ...]

The statements in tuned_statements.txt were edited while the diagnosis was written, and `--untuned`
passes over them: over every edit, or over those of the kind after the colon. A run resumes, so one
without `--part` sums up those with it. Draw the edits in one process first, with `--draw-only`.
Each edit's verdict is kept as JSON under `--folder`.
"""

import argparse
import gc
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.mutations.drawing import drawn
from benchmarks.mutations.family import FAMILIES, Family
from benchmarks.mutations.results import (
    judged_once,
    print_totals,
    results_folder,
    row_of,
    scores_of,
)


def part(text):
    index, count = map(int, text.split("/"))
    if not 0 <= index < count:
        raise ValueError
    return slice(index, None, count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="of families or of edits")
    parser.add_argument("--seed", type=int, default=11)
    parser.add_argument("--each", type=int, default=14, help="edits that count, for each family")
    parser.add_argument("--untuned", action="store_true", help="pass over the tuned statements")
    parser.add_argument("--part", type=part, default=slice(None), help="0/2 is every other edit")
    parser.add_argument("--draw-only", action="store_true")
    parser.add_argument("--folder", type=Path, default=Path("results/benchmark"))
    given = parser.parse_args()
    folder, totals = given.folder.absolute(), defaultdict(Counter)
    families = [name for name in given.names if name in FAMILIES] or FAMILIES
    edits = drawn(families, folder, given.seed, given.each, given.untuned)
    if chosen := set(given.names) - set(FAMILIES):
        edits = [edit for edit in edits if edit.mutant.name in chosen]
        if unknown := chosen - {edit.mutant.name for edit in edits}:
            parser.error(f"{', '.join(unknown)}: neither a family nor an edit of this seed")
    if given.draw_only:
        return
    families = {name: Family(name, folder) for name in families}
    gc.freeze()
    for edit in edits[given.part]:
        judged = judged_once(edit, families[edit.family])
        scores = scores_of(edit, judged)
        print(row_of(edit, judged, scores), flush=True)
        for group in ("all", ""), ("area", edit.mutant.area), ("kind", edit.mutant.kind):
            totals[group].update(scores | {"seconds": judged.seconds})
    print_totals(totals)
    print(f"\nThe verdicts are in {results_folder(folder)}")


if __name__ == "__main__":
    main()
