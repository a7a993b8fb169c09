"""Matches modules: by the user's map, by name, by their weights, then by order and shape."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import combinations

from maxparity.compare.fused import FUSED
from maxparity.compare.identify import layer_of
from maxparity.compare.resemblance import resembles
from maxparity.errors import InputError, did_you_mean
from maxparity.records.naming import family
from maxparity.records.sites import Match, Site, module_of
from maxparity.store.tensors import LOGITS, Dump

Identify = Callable[[], Mapping[str, list[str]]]


def match_names(taps: list[str], sites: Mapping[str, Site]) -> dict[str, str]:
    """Strip from the candidate's names the prefixes that stand where the backbone's did."""
    votes: Counter[str] = Counter()
    for module in {module_of(tap) for tap in taps}:
        parts = module.split(".")
        cuts = [cut for cut in range(len(parts)) if ".".join(parts[cut:]) in sites]
        if cuts and not any(part.isdigit() for part in parts[: cuts[0]]):
            votes["".join(f"{part}." for part in parts[: cuts[0]])] += 1
    backbone = max(sorted(votes), key=lambda prefix: votes[prefix], default="").split(".")
    # The head is often a level or two above the backbone.
    prefixes = ["".join(f"{part}." for part in backbone[:cut]) for cut in range(len(backbone))]
    return {
        tap.removeprefix(prefix): tap
        for prefix in prefixes
        for tap in taps
        if tap.startswith(prefix)
    }


def is_within(name: str, module: str) -> bool:
    return f"{name}.".startswith(f"{module}.")


class Matcher:
    def __init__(
        self,
        reference: Dump,
        sites: Mapping[str, Site],
        candidate: Dump,
        probe: str,
        identify: Identify,
    ) -> None:
        self._reference, self._sites, self._candidate = reference, sites, candidate
        self._probe, self._identify = probe, identify
        self._taps = candidate.taps(probe)
        self._ours, self._theirs = _in_call_order(reference.taps(probe)), _in_call_order(self._taps)
        self._rank = {module: at for at, module in enumerate(self._theirs)}
        self._spans: dict[str, list[str]] = {}  # a module -> the candidate's that stand for it
        self._no_input: set[str] = set()  # their span begins after their input
        self.matches: dict[str, Match] = {}

    def run(self, given: Mapping[str, str]) -> dict[str, str]:
        """Return the candidate's tap for each name of the reference's."""
        self._by_map(given)
        by_name = match_names(self._taps, self._sites)
        claimed = {module for span in self._spans.values() for module in span}
        for tap, source in by_name.items():
            ours, theirs = module_of(tap), module_of(source)
            if ours in self._sites and ours not in self._spans and theirs not in claimed:
                self._add(ours, [theirs], "name")
        if self._missing():
            self._by_weights()
            self._blocks_by_order()
            for parent in dict.fromkeys(self._sites[name].parent for name in self._missing()):
                self._by_order(parent)
        names = {
            tap: source for tap, source in by_name.items() if module_of(tap) not in self._spans
        }
        names = {tap: source for tap, source in names.items() if module_of(source) not in claimed}
        first_of: dict[str, list[str]] = {}
        for tap in self._taps:
            first_of.setdefault(module_of(tap), []).append(tap)
        for ours, span in self._spans.items():
            for theirs, is_input in ((span[0], True), (span[-1], False)):
                for tap in [] if is_input and ours in self._no_input else first_of[theirs]:
                    if tap.endswith(":in") == is_input:
                        names[ours + tap.removeprefix(theirs)] = tap
        return names

    def routing(self) -> dict[str, str]:
        """Return the tap of the chosen experts for each module that routes."""
        choices = [tap for tap in self._taps if tap.endswith(":ids")]
        found: dict[str, str] = {}
        for name in (name for name in self._ours if self._sites[name].experts):
            homes = self._spans.get(name, []) + self._spans.get(self._sites[name].parent or "", [])
            inside = [tap for home in homes for tap in choices if is_within(module_of(tap), home)]
            found |= {name: inside[0]} if inside else {}
        return found

    def _add(self, ours: str, span: list[str], how: str) -> None:
        if span and (how == "map" or self._fits(ours, span[-1], "out")):
            self._spans[ours] = span
            candidate = " to ".join(dict.fromkeys([span[0], span[-1]]))
            self.matches[ours] = Match.model_validate(
                {"reference": ours, "candidate": candidate, "how": how}
            )

    def _fits(self, ours: str, theirs: str, end: str) -> bool:
        """A tap that either side lacks contradicts nothing."""
        probe, mine, other = self._probe, f"{ours}:{end}", f"{theirs}:{end}"
        if not (self._reference.has(probe, mine) and self._candidate.has(probe, other)):
            return True
        a, b = self._reference.slot(probe, mine), self._candidate.slot(probe, other)
        padded = a.width == self._reference.slot(probe, LOGITS).width < b.width
        return a.dtype == b.dtype and (a.width == b.width or padded)

    def _missing(self) -> list[str]:
        return [n for n in self._ours if n not in self._spans and self._sites[n].has_weights]

    def _by_map(self, given: Mapping[str, str]) -> None:
        for pattern, target in given.items():
            modules = [name for name in self._theirs if pattern in (name, family(name))]
            if not modules:
                hint = did_you_mean(pattern, map(family, self._theirs))
                raise InputError(f"alignment: the candidate has no module '{pattern}'.{hint}")
            for theirs in modules:
                if (ours := target.replace("*", layer_of(theirs))) not in self._sites:
                    hint = did_you_mean(target, map(family, self._sites))
                    raise InputError(f"alignment: the reference has no module '{ours}'.{hint}")
                self._add(ours, [theirs], "map")

    @cached_property
    def _holdings(self) -> dict[str, set[str]]:
        """Give each module of the candidate the reference's modules whose weights it holds."""
        holdings: dict[str, set[str]] = {}
        for weight, held in self._identify().items():
            parts = weight.split(".")
            for module in (".".join(parts[:cut]) for cut in range(1, len(parts))):
                if module in self._rank:
                    holdings.setdefault(module, set()).update(n.rpartition(".")[0] for n in held)
        return dict(sorted(holdings.items(), key=lambda item: self._rank[item[0]]))

    def _by_weights(self) -> None:
        claimed = {module for span in self._spans.values() for module in span}
        free = {name: held for name, held in self._holdings.items() if name not in claimed}
        self._by_parts(free)
        # Weights that were exchanged in every layer would cross the order of the calls.
        crossed = set()
        for parent in {self._sites[name].parent for name in self._ours}:
            siblings = [
                n for n in self._ours if self._sites[n].parent == parent and n in self._spans
            ]
            for first, second in combinations(siblings, 2):
                a, b = self._spans[first][-1], self._spans[second][-1]
                if self._rank[a] > self._rank[b] and self._fits(first, b, "out"):
                    crossed |= {first, second}
        for name in (name for name in crossed if self.matches[name].how == "weights"):
            del self._spans[name], self.matches[name]
            self._no_input.discard(name)
        for theirs, held in free.items():
            if inner := self._inner_name(held):
                self._spans.setdefault(inner, [theirs])

    def _by_parts(self, free: Mapping[str, set[str]]) -> None:
        """Match a module to the candidate's that hold its weights, from the first to the last.

        Where those are only some of its projections, the rest may run before or after them. Then
        an end counts only if it resembles the reference's in some layer.
        """
        named = {s[0]: {n} for n, s in self._spans.items() if self._sites[n].level == "inner"}
        holdings = sorted({**free, **named}.items(), key=lambda item: self._rank[item[0]])
        spans, ends = {}, set()
        for ours in (name for name in self._missing() if self._sites[name].level != "block"):
            inside = {
                name: held
                for name, held in holdings
                if all(is_within(h, ours) for h in held) and not name.rpartition(".")[2].isdigit()
            }
            if not (span := outermost(list(inside))):
                continue
            spans[ours] = span
            parts = {n for n, s in self._sites.items() if s.parent == ours and s.has_weights}
            held = set().union(*inside.values())
            is_whole = len(span) == 1 < len(inside) or all(
                any(is_within(name, part) for name in held) for part in parts
            )
            for theirs, end in ((span[0], "in"), (span[-1], "out")):
                if is_whole or self._resembles(f"{ours}:{end}", f"{theirs}:{end}"):
                    ends.add((family(ours), end))
        for ours, span in spans.items():
            if (family(ours), "out") in ends:
                self._add(ours, span, "weights")
            if ours in self._spans and (family(ours), "in") not in ends:
                self._no_input.add(ours)

    def _resembles(self, ours: str, theirs: str) -> bool:
        """One probe is enough, as a fault may wreck another from the first layer on."""
        reference, candidate = self._reference, self._candidate
        return any(resembles(reference, ours, candidate, theirs, p) for p in reference.probes)

    def _inner_name(self, held: set[str]) -> str | None:
        first = self._sites.get(min(held))
        if first is None or first.level != "inner":
            return None
        fused = (f for f, parts in FUSED.items() if held == {f"{first.parent}.{p}" for p in parts})
        return first.name if len(held) == 1 else next((f"{first.parent}.{f}" for f in fused), None)

    def _blocks_by_order(self) -> None:
        ours = [name for name in self._ours if self._sites[name].level == "block"]
        numbered = outermost([n for n in self._theirs if n.rpartition(".")[2].isdigit()])
        for name, theirs in zip(ours, numbered, strict=True) if len(ours) == len(numbered) else ():
            if name not in self._spans:
                self._add(name, [theirs], "order")

    def _by_order(self, parent: str | None) -> None:
        """Between two matched siblings, pair what is left if the counts and the widths agree."""
        siblings = [name for name in self._ours if self._sites[name].parent == parent]
        home = self._spans.get(parent or "", [""])[0]
        taken = [module for name in siblings for module in self._spans.get(name, [])]
        if parent and not home:  # the candidate calls no module for the block itself
            home = next((n.rpartition(".")[0] for n in taken), "\0")
        claimed = {module for span in self._spans.values() for module in span}
        free = outermost(
            [
                name
                for name in self._theirs
                if name not in claimed
                and (name != home and is_within(name, home) if parent else not layer_of(name))
                and not any(is_within(name, other) or is_within(other, name) for other in taken)
            ]
        )
        waiting, low = [], -1
        for name in [*siblings, None]:
            if name is not None and name not in self._spans:
                waiting += [name] if self._sites[name].has_weights else []
                continue
            high = self._rank[self._spans[name][-1]] if name else len(self._theirs)
            gap = [
                theirs
                for theirs in free
                if low < self._rank[theirs] < high
                and any(
                    self._fits(o, theirs, "in") and self._fits(o, theirs, "out") for o in waiting
                )
            ]
            for ours, theirs in zip(waiting, gap, strict=True) if len(waiting) == len(gap) else ():
                self._add(ours, [theirs], "order")
            waiting, low = [], high


def _in_call_order(taps: list[str]) -> list[str]:
    """Order modules by when they return, which both sides record alike."""
    modules = [module_of(tap) for tap in taps if tap.endswith(":out")]
    return list(dict.fromkeys([*modules, *(module_of(tap) for tap in taps if tap != LOGITS)]))


def outermost(modules: list[str]) -> list[str]:
    known = set(modules)
    return [
        name
        for name in modules
        if not any(name[:at] in known for at, letter in enumerate(name) if letter == ".")
    ]
