"""Draws a family's edits by a seed, in a fair mix of areas and kinds, and keeps those that count.

An edit counts if the port builds, every op can be evaluated, and its logits change.
"""

import gc
import json
import random
import re
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter
from safetensors import safe_open

from benchmarks.copied_port import ARCHITECTURES, LIBRARIES
from benchmarks.mutations.adapter_edits import adapter_edits
from benchmarks.mutations.edits import Edits
from benchmarks.mutations.family import UNEDITED, Family, differs, passes
from benchmarks.mutations.mutant import Area, Counted
from benchmarks.mutations.statements import source_file, watching
from benchmarks.running import AllHere, run_plan
from maxparity.compare.match.cones import Cones
from maxparity.compare.match.sides import sides_of
from maxparity.records.graph import SourceRow
from maxparity.records.results import Comparison
from maxparity.records.sites import depth_in_block
from maxparity.records.taps import LOGITS
from maxparity.store.layout import SOURCES
from maxparity.store.tables import read_records

LAYERS = ("max/nn/", "max/experimental/nn/")
PLUMBING = ("max/nn/kernels", "max/nn/layer/", "max/nn/kv_cache/", "max/nn/comm/")
PLUMBING += ("max/nn/quant_config", "max/experimental/nn/common_layers/kv_cache")
PLUMBING += tuple(f"max/experimental/nn/{name}" for name in ("module", "common_layers/func", "_"))
TEXT_ONLY = ("tokenizer", "reasoning", "tool_parser")  # no edit to these changes a logit
TUNED = Path(__file__).with_name("tuned_statements.txt")
CHANGED = 1e-3  # the relative error of some token's logits
TOUCHED = 1e-5  # and of a site that the edit has reached
SHARES = dict.fromkeys(Area, 2) | {Area.FORWARD: 5, Area.CONSTRUCTOR: 4, Area.CONFIG: 3}
# How much of a turn an edit that does not count costs its area, and its kind.
AREA_MISS, KIND_MISS = 1 / 6, 1 / 4
# Outside the forward pass few lines decide a number. Those with such a word come sooner.
LIKELY = re.compile(
    r"eps|theta|scal|factor|window|rope|act|multipl|limit|offset|mask|top_?k|posit|state|reduce"
    r"|strategy|layer_|index|idx|token"
)
SOONER = 8
LINE_MISSES, AREA_MISSES = 3, 24  # on one line, and in a row in one area, before it is given up
MOST_EDITS = 3  # of one statement, in a whole set
EDITS = TypeAdapter(list[Counted])


def drawn(families, folder, seed, each, untuned):
    """Return the edits of these families. They are stored, so each is drawn only once."""
    home = folder / "mutations" / f"seed-{seed}{'-untuned' if untuned else ''}"
    home.mkdir(parents=True, exist_ok=True)
    for name in families:
        if not (stored := home / f"{name}-{each}.json").exists():
            earlier = [e for own in home.glob(f"*-{each}.json") for e in _read(own)]
            without = set(TUNED.read_text().split()) if untuned else set()
            edits = draw(Trials(Family(name, folder), seed), each, earlier, without)
            stored.write_bytes(EDITS.dump_json(edits, indent=1))
    return [edit for name in families for edit in _read(home / f"{name}-{each}.json")]


def _is_touched(point, found, right):
    if point.source not in found or point.source not in right:
        return point.source in right
    columns = np.s_[..., point.first_column : point.first_column + point.width or None]
    return differs(found[point.source][columns], right[point.source][columns], TOUCHED)


def _read(file):
    return EDITS.validate_json(file.read_bytes())


def draw(trials, count, earlier, without):
    """Give each turn to the area, and in it to the kind, that has had the fewest in the set."""
    mutants = [edit.mutant for edit in earlier]
    areas, kinds = Counter(m.area for m in mutants), Counter(m.kind for m in mutants)
    statements, names = Counter(m.statement for m in mutants), {m.name for m in mutants}
    misses, found = Counter(), []

    def is_open(mutant):
        return (
            mutant.name not in names
            and without.isdisjoint([mutant.statement, f"{mutant.statement}:{mutant.kind}"])
            and statements[mutant.statement] < MOST_EDITS
            and misses[mutant.file, mutant.line] < LINE_MISSES
            and misses[mutant.area] < AREA_MISSES
        )

    while len(found) < count and (left := list(filter(is_open, trials.mutants))):
        mutant = min(left, key=lambda m: ((areas[m.area] + 1) / SHARES[m.area], kinds[m.kind]))
        names.add(mutant.name)
        if edit := trials.count(mutant):
            found.append(edit)
            statements[mutant.statement] += 1
            misses[mutant.area] = 0
        else:
            misses.update([(mutant.file, mutant.line), mutant.area])
        areas[mutant.area] += 1 if edit else AREA_MISS
        kinds[mutant.kind] += 1 if edit else KIND_MISS
    return found


class Trials:
    """Runs the unedited port to see what can be edited, and then each mutant against it."""

    def __init__(self, family, seed):
        self.family, self._seed = family, seed
        self._points, self._sites_by_line = self._sites()
        self.mutants, self._right = self._watch()
        self._file = family.home / "not-counting.json"
        self._not_counting = json.loads(self._file.read_text()) if self._file.exists() else []
        gc.freeze()  # or collecting takes longer than the trials

    def count(self, mutant):
        """Return the edit with its right answer, if it counts."""
        if mutant.name in self._not_counting:
            return None
        self._file.write_text(json.dumps([*self._not_counting, mutant.name]))  # MAX may crash
        port, edit = mutant.write(self.family.home / "trials", self.family.package), None
        with suppress(Exception):  # it does not build, or does not run
            edit = self._try(mutant, port)
        if not edit:
            self._not_counting.append(mutant.name)
        self._file.write_text(json.dumps(self._not_counting))
        return edit

    def _try(self, mutant, port):
        with self.family.loaded(port, mutant.swapped) as model:
            changed = (
                (at, found, right)
                for at, (found, right) in enumerate(zip(passes(model), self._right, strict=True))
                if differs(found[LOGITS], right[LOGITS], CHANGED)
            )
            at, found, right = next(changed, (None, None, None))
            # Noise stands in for an op that cannot take its operands.
            if found is None or model.unknown_kinds:
                return None
        with self.family.loaded(port, mutant.swapped, verifies=True):
            pass
        lines = mutant.lines if mutant.area == Area.FORWARD else []
        own = sorted({site for line in lines for site in self._sites_by_line[mutant.file, line]})
        touched = [point for point in self._points if _is_touched(point, found, right)]
        sites = list(dict.fromkeys(point.site for point in touched or self._points[-1:]))
        glue = self._new_glue(touched[0], found, right) if touched else []
        return Counted(
            family=self.family.name,
            mutant=mutant,
            verdict="decode_state" if at else "graph",
            sites=(own or sites) + glue,
            first_site=None if own or glue else sites[0],
            is_on_a_stack=bool(own),
        )

    def _new_glue(self, first, found, right):
        """An op between two blocks or outer modules belongs to the site before it."""
        for before in self._points[: self._points.index(first)][-1:]:
            handed = (n for n in right if np.array_equal(right[n], right.get(before.source)))
            is_changed = any(differs(found[n], right[n], TOUCHED) for n in handed if n in found)
            if is_changed and not depth_in_block(before.site):
                return [before.site]
        return []

    def _sites(self):
        """Return the points, and give each line on an op's stack the sites of those ops."""
        with self.family.planned(self.family.copy()) as plan:
            route = run_plan(plan, "compare", AllHere())
        if not route.result("compare", Comparison).agrees:
            raise ValueError(f"{self.family.name} differs from its reference even unedited.")
        reference, dump = (route.entry(f"dump_{side}").path for side in ("reference", "max"))
        cones = Cones(dump, sides_of(reference, dump, "float32").replayed)
        sources, found = read_records(dump / SOURCES, SourceRow), defaultdict(set)
        for tap, point in cones.points.items():
            for frame in (frame for op in cones[tap] for frame in sources[op.source].stack):
                found[self._name_of(frame.file), frame.line].add(point.site)
        return list(cones.points.values()), found

    def _watch(self):
        """Return the mutants in the seed's order, and the unedited port's passes."""
        found, is_in_a_step = {}, False
        with safe_open(self.family.checkpoint / "model.safetensors", "pt") as file:
            shapes = {name: file.get_slice(name).get_shape() for name in file.offset_keys()}

        def visit(statement, scope):
            area = statement.area(is_in_a_step)
            draws = random.Random(f"{self._seed} {statement.digest}")
            changes = [(statement, change) for change in Edits(statement, scope, draws)]
            if area == Area.ADAPTER:
                changes += adapter_edits(statement, shapes, draws)
            for own, change in changes:
                mutant = own.mutant(change, area)
                found[mutant.name] = mutant

        with watching(self._name_of, visit), self.family.loaded(self.family.copy()) as model:
            is_in_a_step = True
            right = list(passes(model))
        return sorted(found.values(), key=self._turn), right

    def _turn(self, mutant):
        file = source_file(mutant.file)
        line = file.between(*map(file.line_start, (mutant.line, mutant.line + 1)))
        is_likely = mutant.area == Area.FORWARD or LIKELY.search(line)
        draw = random.Random(f"{self._seed} {self.family.name} {mutant.name}").random()
        return draw / SOONER if is_likely else draw

    def _name_of(self, path):
        """Name a file from `max/` on, if it is the architecture's own or a layer."""
        _, is_own, rest = f"/{path}".rpartition(f"/{UNEDITED}/")
        if is_own and Path(rest).stem in TEXT_ONLY:
            return None
        if is_own:
            return str((ARCHITECTURES / self.family.package / rest).relative_to(LIBRARIES))
        name = path.removeprefix(f"{LIBRARIES}/")
        return name if name.startswith(LAYERS) and not name.startswith(PLUMBING) else None
