"""Keeps each edit's verdict, and prints its row and the totals."""

import gc
from pathlib import Path

from benchmarks.mutations.scoring import Judged, judge, score
from maxparity.plan.code import whole_digest
from maxparity.records.sites import name_sites


def results_folder(folder):
    return folder / "mutations" / f"results-{whole_digest()[:8]}"


def judged_once(edit, family):
    """A result is kept for as long as maxparity's code stays the same."""
    mutant, results = edit.mutant, results_folder(family.folder)
    results.mkdir(parents=True, exist_ok=True)
    stored = results / f"{edit.family}-{mutant.name}.json"
    if not stored.exists():
        # It stays so if MAX crashes, or else the benchmark could never get past this edit.
        stored.write_text(Judged(failure=f"did not finish; delete {stored}").model_dump_json())
        try:
            port = mutant.write(family.home / "ports", family.package)
            unedited = mutant.write(family.home / "restored", family.package, is_edited=False)
            judged = judge(family, port, unedited, mutant.swapped)
        except BaseException:
            stored.unlink()
            raise
        stored.write_text(judged.model_dump_json(indent=1))
        gc.collect()
    return Judged.model_validate_json(stored.read_text())


def scores_of(edit, judged):
    verdict = judged.verdict
    is_right = verdict is not None and verdict.verdict == edit.verdict
    findings = verdict.findings if verdict else []
    return {"edits": True, "right verdict": is_right} | score(edit, findings, judged.flaw)


def row_of(edit, judged, scores):
    mutant, verdict = edit.mutant, judged.verdict
    findings = [
        f"{f.cause} ({f.status}) {name_sites(f.sites)} "
        + (f"{Path(f.source.file).name}:{f.source.line}" if f.source else "")
        for f in (verdict.findings if verdict else [])
    ]
    told = "; ".join(findings) or (verdict.summary if verdict else judged.failure[-200:])
    cells = [edit.family, mutant.name, mutant.area, mutant.kind, f"{mutant.file}:{mutant.line}"]
    cells += [f"`{mutant.old.strip()[:80]}` to `{mutant.new.strip()[:80]}`", told]
    cells += [", ".join(name for name in list(scores)[1:] if scores[name]), judged.flaw]
    return _row(" ".join(cell.split()) for cell in [*cells, f"{judged.seconds:.0f} s"])


def print_totals(totals):
    columns = list(totals["all", ""])
    print(f"\n{_row(['', *columns])}\n|{'---|' * (len(columns) + 1)}")
    for group, counts in sorted(totals.items()):
        print(_row([" ".join(group).strip(), *(f"{counts[name]:.0f}" for name in columns)]))


def _row(cells):
    return f"| {' | '.join(cells)} |"
