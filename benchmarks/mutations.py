"""Judges seeded, mechanical edits of MAX's own architectures, traced in bfloat16.

    python -m benchmarks.mutations [--seed N] [--each N] [--untuned] [FAMILY ...]

An edit counts if the port builds, every op can be evaluated, and its logits change. Those in
tuned_edits.txt were judged while the diagnosis was written, so the others are also scored apart.
Every call runs in this process, which saves most of the time. A run resumes.
"""

import argparse
import gc
import json
import random
import re
import sys
from collections import Counter, defaultdict
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

from max.pipelines.lib.arch_lookup import ARCH_LOOKUP

from benchmarks.mutants import COPY, mutants
from benchmarks.running import AllHere, run_plan, run_stages
from benchmarks.traced import settings_of
from maxparity.candidate.options import DUMPED
from maxparity.candidate.traced.runner import load_traced
from maxparity.compare.match.cones import Cones
from maxparity.compare.match.sides import sides_of
from maxparity.compare.measure.metrics import relative_error
from maxparity.errors import MaxparityError
from maxparity.pipeline.report import write_reports
from maxparity.plan.code import whole_digest
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.records.graph import SourceRow
from maxparity.records.probes import Probe
from maxparity.records.sites import name_sites, overlap
from maxparity.store.dumps.tensors import Dump
from maxparity.store.layout import PROBES, SOURCES, TENSORS
from maxparity.store.tables import read_records

# A row of benchmarks/traced.py that passes -> MAX's package for it
FAMILIES = {
    "gpt_oss": "gpt_oss",
    "gemma3": "gemma3",
    "qwen3_moe": "qwen3",
    "olmo3": "olmo3",
    "llama": "llama3",
    "llama4": "llama4",
    "deepseek_v3": "deepseekV3",
    "qwen3_5": "qwen3_5",
    "hy_v3": "hy_v3",
    "gemma4": "gemma4",
    "olmo2": "olmo2",
    "lfm2": "lfm2",
    "llama+v3": "llama3_modulev3",
    "gpt_oss+v3": "gpt_oss_modulev3",
    "deepseek_v2": "deepseekV2",
    "qwen3+tp": "qwen3",
    "nemotron_h": "nemotron_h",
}
EDITED = ("max/pipelines/architectures/", "max/nn/", "max/experimental/nn/")
PLUMBING = ("max/nn/kernels", "max/nn/layer/", "max/nn/kv_cache/", "max/nn/comm/")
PLUMBING += tuple(f"max/experimental/nn/{name}" for name in ("module", "common_layers/func", "_"))
CHANGED = 1e-3  # the relative error of some token's logits
TUNED = Path(__file__).with_name("tuned_edits.txt")


class Kept(dict):
    """Results by name, in a file."""

    def __init__(self, path):
        super().__init__(json.loads(path.read_text()) if path.exists() else {})
        self._path = path

    def __setitem__(self, name, value):
        super().__setitem__(name, value)
        self._path.write_text(json.dumps(self, indent=1))


def tuned_edits():
    return {f"edit_{name}" for name in TUNED.read_text().split()}


@contextmanager
def undone(port):
    """Give MAX its own code back."""
    paths = list(sys.path)
    try:
        yield
    finally:
        sys.path[:] = paths
        ARCH_LOOKUP._imported_custom_arch_specs.clear()  # or MAX registers a port only once
        for function, code in getattr(sys.modules.pop(port.name, None), "SWAPPED", {}).items():
            function.__code__ = code
        sys.modules.pop(f"{port.name}.swapping", None)
        gc.collect()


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


def score(mutant, sites, findings):
    def has_site(finding):
        return all(any(overlap(own, site) for site in sites) for own in finding.sites)

    def is_edited(frame):
        return frame.file.endswith(COPY) and frame.line in mutant.near

    def has_line(finding):
        return bool(finding.source) and any(map(is_edited, [finding.source, *finding.source.stack]))

    def surrounds(finding):
        """A finding says between which two lines something is missing."""
        told = next((line for line in finding.evidence if "belongs between" in line), "")
        ends = [(file, int(line)) for file, line in re.findall(r"(\S+), line (\d+)", told)]
        sides = [
            (line > mutant.lines.start) == is_later
            for is_later, (file, line) in enumerate(ends)
            if file.endswith(COPY) and line in mutant.function
        ]
        return mutant.kind == "dropped" and bool(sides) and all(sides)

    return {
        "right site": bool(findings) and all(map(has_site, findings)),
        "right line": any(f.source and is_edited(f.source) for f in findings),
        "on the stack": any(map(has_line, findings)),
        "confirmed": any(f.status == "confirmed" for f in findings),
        "wrong confirmed": any(
            f.status == "confirmed"
            and not (has_site(f) and (has_line(f) or surrounds(f) or f.cause != "operation"))
            for f in findings
        ),
    }


class Family:
    def __init__(self, name, folder):
        self.name, self.home = name, folder / "mutations" / name
        self.settings = settings_of(name, folder) | {"out": str(self.home / "out")}
        route = run_stages(self.settings, until="dump_max")
        reference, stock = (route.entry(f"dump_{side}").path for side in ("reference", "max"))
        self.sites, self.stock = sites_by_line(reference, stock), Dump(stock / TENSORS)
        self.probes = read_records(route.entry("check_reference").path / PROBES, Probe)
        self.counts = Kept(self.home / "counts.json")
        config = json.loads(Path(self.settings["model"], "config.json").read_text())
        self.architecture = config["architectures"][0] + "_ModuleV3" * name.endswith("+v3")

    def edits(self, seed, without=()):
        """Yield those that count, in the seed's order."""
        draws = f"{seed} {self.name}"
        found = [
            mutant
            for file in sorted({file for file, _ in self.sites})
            for mutant in mutants(file, {n for f, n in self.sites if f == file}, draws)
        ]
        found = list({mutant.name: mutant for mutant in found}.values())
        random.Random(draws).shuffle(found)
        for mutant in (mutant for mutant in found if mutant.name not in without):
            if mutant.name not in self.counts:
                self.counts[mutant.name] = False  # it stays so if MAX crashes
                self.counts[mutant.name] = self._changes_logits(mutant)
            if self.counts[mutant.name]:
                yield mutant

    def judge(self, mutant):
        with self.planned(mutant) as plan:
            try:
                verdict = write_reports(run_plan(plan, pool=AllHere()))[0]
            except MaxparityError as error:
                return {"told": f"refused: {error}", "scores": {}}
        scores = {"detected": verdict.verdict == "graph"}
        scores |= score(mutant, self.sites_of(mutant), verdict.findings)
        told = [
            f"{f.cause} ({f.status}) {name_sites(f.sites)} "
            + (f"{Path(f.source.file).name}:{f.source.line}" if f.source else "")
            for f in verdict.findings
        ]
        (self.home / "ports" / f"{mutant.name}.json").write_text(verdict.model_dump_json())
        return {"told": "; ".join(told) or verdict.summary, "scores": scores}

    def sites_of(self, mutant):
        return {site for line in mutant.lines for site in self.sites.get((mutant.file, line), ())}

    @contextmanager
    def planned(self, mutant):
        port = mutant.write(self.home / "ports", FAMILIES[self.name], self.architecture)
        with undone(port):
            yield resolve(parse_config(self.settings | {"custom_architectures": str(port)}))

    def _changes_logits(self, mutant):
        def changes(model, probe):
            found, stock = model.prefill(probe.ids), self.stock.read(probe.name, "logits")
            rows = min(len(found), len(stock))
            return relative_error(found[-rows:], stock[-rows:]).max() > CHANGED

        with self.planned(mutant) as plan:
            load = partial(load_traced, plan.candidate, DUMPED, self.home / "widened")
            try:
                with load(is_verified=True) as model:
                    # Noise stands in for an op that cannot take its operands.
                    if not any(changes(model, p) for p in self.probes) or model.unknown_kinds:
                        return False
                with load():  # MAX's check of the custom ops takes longer, so it comes last
                    return True
            except Exception:  # it does not build, or does not run
                return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*")
    parser.add_argument("--seed", type=int, default=7)
    parser.add_argument("--each", type=int, default=14, help="edits that count, for each family")
    parser.add_argument("--untuned", action="store_true", help="pass over the tuned edits")
    parser.add_argument("--folder", type=Path, default=Path("results/benchmark"))
    given, totals = parser.parse_args(), {"all": Counter(), "not tuned on": Counter()}
    tuned = tuned_edits()
    for name in given.families or FAMILIES:
        family = Family(name, given.folder.absolute())
        results = Kept(family.home / f"results-{whole_digest()[:8]}.json")
        for mutant in islice(family.edits(given.seed, tuned if given.untuned else ()), given.each):
            if mutant.name not in results:
                results[mutant.name] = family.judge(mutant)
            told, scores = results[mutant.name].values()
            cells = [name, mutant.name, f"{mutant.file}:{mutant.lines.start}", mutant.kind]
            cells += [mutant.statement, told, ", ".join(key for key in scores if scores[key])]
            print(f"| {' | '.join(cells)} |", flush=True)
            totals["all"].update({"edits": True} | scores)
            if mutant.name not in tuned:
                totals["not tuned on"].update({"edits": True} | scores)
    for group, counts in totals.items():
        print(f"{group}:", ", ".join(f"{name} {int(count)}" for name, count in counts.items()))


if __name__ == "__main__":
    main()
