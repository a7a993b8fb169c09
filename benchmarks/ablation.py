"""Measures what each search adds, on mutations that served for no tuning.

    python -m benchmarks.ablation [--seed N] [--each N] [FAMILY ...]

Each edit is diagnosed once, and its hypotheses are ranked again without those of one search. The
later searches take up what the catalogue leaves, so without that one, bisect runs again.
"""

import argparse
import json
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from benchmarks.mutations.drawing import drawn
from benchmarks.mutations.family import FAMILIES, Family
from benchmarks.mutations.scoring import score
from benchmarks.running import AllHere, run_plan
from maxparity.diagnose.catalogue import search
from maxparity.diagnose.rank import rank
from maxparity.pipeline.stages import bisect
from maxparity.pipeline.workers.calling import Worker
from maxparity.plan.code import whole_digest
from maxparity.records.diagnosis import Diagnosis
from maxparity.records.evidence.hypothesis import Basis, Search
from maxparity.records.evidence.operations import ChangeMends, DevicesDiffer, MissingBetween
from maxparity.report.words.findings import finding_of
from maxparity.store.tables import read_result

SCORES = ("right site", "deciding line", "patch", "confirmed", "wrong confirmed")


def without(is_dropped=lambda _: False, drops_line=lambda _: False):
    return lambda hypotheses: [
        h.model_copy(update={"lines": [line for line in h.lines if not drops_line(line)]})
        for h in hypotheses
        if not is_dropped(h)
    ]


def without_lines(*bases):
    return without(drops_line=lambda line: line.basis in bases)


ABLATIONS = {
    "nothing": without(),
    "the edits of the source": without(
        lambda h: h.search == Search.EDITS, lambda line: line.basis == Basis.DECIDES
    ),
    "the diff of operations": without(lambda h: h.search == Search.OP_DIFF),
    "the repairs": without(
        lambda h: isinstance(h.claim, ChangeMends), lambda line: line.basis == Basis.MENDS
    ),
    "missing sums": without(lambda h: isinstance(h.claim, DevicesDiffer)),
    "the line of a cause's kind": without_lines(Basis.KIND),
    "the line of the frequencies": without_lines(Basis.FREQUENCIES),
    "the line of an unused value": without_lines(Basis.UNUSED),
    "the line of a gap": without(
        drops_line=lambda line: (
            line.basis != Basis.UNUSED
            and any(isinstance(seen, MissingBetween) for seen in line.observations)
        )
    ),
    "the line of a non-finite value": without_lines(Basis.NOT_FINITE, Basis.READS_BUFFER),
}


def without_the_catalogue(route):
    here = Worker(lambda work: work())
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(search.ModuleSearch, "explain", lambda *_: []),
        patch.object(search, "_explain_glue", lambda *_: []),
    ):
        job = route.job("bisect", Path(folder), Path(folder))
        bisect.run(job, SimpleNamespace(reference=here, candidate=here))
        return read_result(job.folder, Diagnosis).hypotheses


def ablate(family, edit):
    family.validate(family.copy())
    port = edit.mutant.write(family.home / "ports", family.package)
    with family.planned(port, edit.mutant.swapped) as plan:
        route = run_plan(plan, pool=AllHere())
        every = route.result("bisect", Diagnosis).hypotheses if route.runs("bisect") else []
        left = {name: ablation(every) for name, ablation in ABLATIONS.items()}
        is_used = any(h.claim and h.claim.explains and h.search == Search.CATALOGUE for h in every)
        left["the catalogue"] = without_the_catalogue(route) if is_used else every
    scores = {name: score(edit, [finding_of(c, "MAX") for c in rank(left[name])]) for name in left}
    return {name: {key: own[key] for key in SCORES} for name, own in scores.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*")
    parser.add_argument("--seed", type=int, default=9)
    parser.add_argument("--each", type=int, default=3, help="edits that count, for each family")
    parser.add_argument("--folder", type=Path, default=Path("results/benchmark"))
    given, totals = parser.parse_args(), defaultdict(Counter)
    folder = given.folder.absolute()
    results = folder / "mutations" / f"ablations-{whole_digest()[:8]}"
    results.mkdir(parents=True, exist_ok=True)
    for edit in drawn(given.families or FAMILIES, folder, given.seed, given.each, untuned=True):
        stored = results / f"{edit.family}-{edit.mutant.name}.json"
        if not stored.exists():
            stored.write_text(json.dumps(ablate(Family(edit.family, folder), edit)))
        for ablation, scores in json.loads(stored.read_text()).items():
            totals[ablation].update({"edits": True} | scores)
    for ablation, counts in totals.items():
        print(f"Without {ablation}:", ", ".join(f"{k} {int(n)}" for k, n in counts.items()))


if __name__ == "__main__":
    main()
