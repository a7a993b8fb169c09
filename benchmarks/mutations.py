"""Judges seeded, mechanical edits of MAX's own architectures, traced in bfloat16.

    python -m benchmarks.mutations [--seed N] [--each N] [FAMILY ...]

An edit counts if the port builds and its logits change. Every stage is stored, so an interrupted
run resumes.
"""

import argparse
import json
import random
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.mutants import COPY, mutants
from benchmarks.traced import settings_of
from maxparity.compare.cones import Cones
from maxparity.compare.metrics import relative_error
from maxparity.compare.sides import sides_of
from maxparity.errors import MaxparityError
from maxparity.records.graph import SourceRow
from maxparity.records.naming import name_sites, overlap
from maxparity.report.write import write_reports
from maxparity.stages.route import Route
from maxparity.store.layout import SOURCES, TENSORS
from maxparity.store.tables import read_records
from maxparity.store.tensors import Dump
from maxparity.workflow.direct import run_stages

# A row of benchmarks/traced.py that passes -> MAX's package for it
FAMILIES = {
    "gpt_oss": "gpt_oss",
    "gemma3": "gemma3",
    "qwen3_moe": "qwen3",
    "olmo3": "olmo3",
    "llama": "llama3",
    "qwen3": "qwen3",
    "mistral": "mistral",
    "qwen2": "qwen2",
}
EDITED = ("max/pipelines/architectures/", "max/nn/")
PLUMBING = ("max/nn/kernels", "max/nn/layer/", "max/nn/kv_cache/", "max/nn/comm/")
CHANGED = 1e-3  # the relative error of some token's logits


def dumps(settings):
    route = Route(run_stages(settings, until="dump_max"))
    return route.entry("dump_reference").path, route.entry("dump_max").path


def sites_by_line(reference, stock):
    """Give each line on an op's stack the sites of those ops."""
    cones = Cones(stock, sides_of(reference, stock, "float32").replayed)
    sources, found = read_records(stock / SOURCES, SourceRow), defaultdict(set)
    for tap, point in cones.points.items():
        for op in cones[tap]:
            for frame in sources[op.source].stack:
                if frame.file.startswith(EDITED) and not frame.file.startswith(PLUMBING):
                    found[frame.file, frame.line].add(point.site)
    return found


def changes_logits(stock, edited):
    a, b = (Dump(folder / TENSORS) for folder in (stock, edited))
    errors = (relative_error(b.read(p, "logits"), a.read(p, "logits")) for p in a.probes)
    return max(error.max() for error in errors) > CHANGED


def score(mutant, sites, verdict):
    def has_site(finding):
        return all(any(overlap(own, site) for site in sites) for own in finding.sites)

    def has_line(finding):
        frames = [finding.source, *finding.source.stack] if finding.source else []
        return any(f.file.endswith(COPY) and f.line in mutant.near for f in frames)

    findings = verdict.findings
    return {
        "detected": verdict.verdict == "graph",
        "right site": bool(findings) and all(map(has_site, findings)),
        "right line": any(map(has_line, findings)),
        "confirmed": any(f.status == "confirmed" for f in findings),
        "wrong confirmed": any(
            f.status == "confirmed"
            and not (has_site(f) and (has_line(f) or f.cause != "operation"))
            for f in findings
        ),
    }


def run_family(family, seed, each, folder):
    settings = settings_of(family, folder)
    settings["out"] = str(folder / "mutations" / family)
    reference, stock = dumps(settings)
    sites = sites_by_line(reference, stock)
    files = sorted({file for file, _ in sites})
    edits = [m for file in files for m in mutants(file, {n for f, n in sites if f == file})]
    random.Random(f"{seed} {family}").shuffle(edits)
    name = json.loads(Path(settings["model"], "config.json").read_text())["architectures"][0]
    for mutant in edits:
        port = mutant.write(folder / "mutations" / "ports" / family, FAMILIES[family], name)
        own = settings | {"custom_architectures": str(port)}
        try:
            if not changes_logits(stock, dumps(own)[1]):
                continue
        except (MaxparityError, ValueError):  # it does not build, or has other shapes
            continue
        verdict = write_reports(run_stages(own))[0]
        concerned = {site for line in mutant.lines for site in sites.get((mutant.file, line), ())}
        scores = score(mutant, concerned, verdict)
        told = [
            f"{f.cause} ({f.status}) {name_sites(f.sites)} line {f.source and f.source.line}"
            for f in verdict.findings
        ]
        cells = [family, f"{mutant.file}:{mutant.lines.start}", mutant.kind, mutant.statement]
        print(" | ".join([*cells, "; ".join(told), ", ".join(k for k in scores if scores[k])]))
        yield scores
        if not (each := each - 1):
            return


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--each", type=int, default=25, help="edits that count, for each family")
    parser.add_argument("--folder", type=Path, default=Path("results/benchmark"))
    given, totals = parser.parse_args(), Counter()
    for family in given.families or FAMILIES:
        for scores in run_family(family, given.seed, given.each, given.folder.absolute()):
            totals.update({"edits": True} | scores)
    print(", ".join(f"{name}: {int(count)}" for name, count in totals.items()))


if __name__ == "__main__":
    main()
