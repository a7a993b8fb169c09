"""Matches modules: by the user's map, by name, by their weights, then by order and shape."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import combinations

import numpy as np

from maxparity.compare.match.identify import layer_of
from maxparity.errors import InputError, did_you_mean
from maxparity.records.sites import FUSED, SPAN, Match, Site, family, is_block, module_of
from maxparity.records.taps import LOGITS, Tap
from maxparity.store.dumps.tensors import Dump

LEAST_COSINE = 0.5  # a faulty value mostly stays above it, and one of another place is near 0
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
        self._reference_modules = _in_call_order(reference.taps(probe))
        self._candidate_modules = _in_call_order(self._taps)
        self._rank = {module: at for at, module in enumerate(self._candidate_modules)}
        self._spans: dict[str, list[str]] = {}  # a module -> the candidate's that stand for it
        self._no_input: set[str] = set()  # their span begins after their input
        self.matches: dict[str, Match] = {}

    def run(self, given: Mapping[str, str]) -> dict[str, str]:
        """Return the candidate's tap for each name of the reference's."""
        self._by_map(given)
        by_name = match_names(self._taps, self._sites)
        claimed = {module for span in self._spans.values() for module in span}
        for tap, source in by_name.items():
            site, tapped = module_of(tap), module_of(source)
            if site in self._sites and site not in self._spans and tapped not in claimed:
                self._add(site, [tapped], "name")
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
        for site, span in self._spans.items():
            for tapped, is_input in ((span[0], True), (span[-1], False)):
                for tap in [] if is_input and site in self._no_input else first_of[tapped]:
                    if (Tap.parse(tap).role == "in") == is_input:
                        names[site + tap.removeprefix(tapped)] = tap
        return names

    def routing(self) -> dict[str, str]:
        """Return the tap of the chosen experts for each module that routes."""
        choices = [tap for tap in self._taps if Tap.parse(tap).role == "ids"]
        found: dict[str, str] = {}
        for name in (name for name in self._reference_modules if self._sites[name].experts):
            homes = self._spans.get(name, []) + self._spans.get(self._sites[name].parent or "", [])
            inside = [tap for home in homes for tap in choices if is_within(module_of(tap), home)]
            found |= {name: inside[0]} if inside else {}
        return found

    def _add(self, site: str, span: list[str], how: str) -> None:
        if span and (how == "map" or self._fits(site, span[-1], "out")):
            self._spans[site] = span
            candidate = SPAN.join(dict.fromkeys([span[0], span[-1]]))
            self.matches[site] = Match.model_validate(
                {"reference": site, "candidate": candidate, "how": how}
            )

    def _fits(self, site: str, tapped: str, end: str) -> bool:
        """A tap that either side lacks contradicts nothing."""
        probe, wanted, other = self._probe, f"{site}:{end}", f"{tapped}:{end}"
        if not (self._reference.has(probe, wanted) and self._candidate.has(probe, other)):
            return True
        a, b = self._reference.slot(probe, wanted), self._candidate.slot(probe, other)
        padded = a.width == self._reference.slot(probe, LOGITS).width < b.width
        return a.dtype == b.dtype and (a.width == b.width or padded)

    def _missing(self) -> list[str]:
        return [
            n
            for n in self._reference_modules
            if n not in self._spans and self._sites[n].has_weights
        ]

    def _by_map(self, given: Mapping[str, str]) -> None:
        for pattern, target in given.items():
            modules = [name for name in self._candidate_modules if pattern in (name, family(name))]
            if not modules:
                hint = did_you_mean(pattern, map(family, self._candidate_modules))
                raise InputError(f"alignment: the candidate has no module '{pattern}'.{hint}")
            for tapped in modules:
                if (site := target.replace("*", layer_of(tapped))) not in self._sites:
                    hint = did_you_mean(target, map(family, self._sites))
                    raise InputError(f"alignment: the reference has no module '{site}'.{hint}")
                self._add(site, [tapped], "map")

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

    @cached_property
    def _never_called(self) -> set[str]:
        """Name the reference's modules whose counterpart the candidate builds and never calls."""
        called, idle = set[str](), set[str]()
        for weight, held in self._identify().items():
            owners = called if weight.rpartition(".")[0] in self._rank else idle
            owners.update(name.rpartition(".")[0] for name in held)
        return idle - called

    def _by_weights(self) -> None:
        claimed = {module for span in self._spans.values() for module in span}
        free = {name: held for name, held in self._holdings.items() if name not in claimed}
        self._by_parts(free)
        parents = {self._sites[name].parent for name in self._reference_modules}
        crossed = {name for parent in parents for name in self._exchanged(parent)}
        for name in (name for name in crossed if self.matches[name].how == "weights"):
            del self._spans[name], self.matches[name]
            self._no_input.discard(name)
        for tapped, held in free.items():
            if inner := self._inner_name(held):
                self._spans.setdefault(inner, [tapped])

    def _exchanged(self, parent: str | None) -> set[str]:
        """Weights that were exchanged in every layer would cross the order of the calls.

        Only modules with the same parts can exchange them. If others move, the order is the fault.
        """
        spans, modules = self._spans, self._reference_modules
        siblings = [n for n in modules if self._sites[n].parent == parent and n in spans]
        rank = {name: self._rank[spans[name][-1]] for name in siblings}
        moves = zip(siblings, sorted(siblings, key=rank.__getitem__), strict=True)
        if any(own != other and self._parts(own) != self._parts(other) for own, other in moves):
            return set()
        return {
            name
            for first, second in combinations(siblings, 2)
            if rank[first] > rank[second] and self._fits(first, spans[second][-1], "out")
            for name in (first, second)
        }

    def _by_parts(self, free: Mapping[str, set[str]]) -> None:
        """Match a module to the candidate's that hold its weights, from the first to the last.

        Where those are only some of its projections, the rest may run before or after them. Then
        an end counts only if it resembles the reference's in some layer.
        """
        named = {s[0]: {n} for n, s in self._spans.items() if self._sites[n].level == "inner"}
        holdings = sorted({**free, **named}.items(), key=lambda item: self._rank[item[0]])
        spans, ends = {}, set()
        for site in (name for name in self._missing() if self._sites[name].level != "block"):
            inside = {
                name: held
                for name, held in holdings
                if all(is_within(h, site) for h in held) and not is_block(name)
            }
            if not (span := outermost(list(inside))):
                continue
            spans[site] = span
            held = set().union(*inside.values())
            is_whole = len(span) == 1 < len(inside) or all(
                any(is_within(name, site + part) for name in held) for part in self._parts(site)
            )
            for tapped, end in ((span[0], "in"), (span[-1], "out")):
                if is_whole or self._resembles(f"{site}:{end}", f"{tapped}:{end}"):
                    ends.add((family(site), end))
        for site, span in spans.items():
            if (family(site), "out") in ends:
                self._add(site, span, "weights")
            if site in self._spans and (family(site), "in") not in ends:
                self._no_input.add(site)

    def _parts(self, site: str) -> set[str]:
        """Name the children that have weights, each from its dot on."""
        children = (name for name, s in self._sites.items() if s.parent == site and s.has_weights)
        return {name.removeprefix(site) for name in children}

    def _resembles(self, site: str, tapped: str) -> bool:
        """One probe is enough, as a fault may wreck another from the first layer on."""
        reference, candidate = self._reference, self._candidate
        return any(
            _has_like_values(reference, site, candidate, tapped, p) for p in reference.probes
        )

    def _inner_name(self, held: set[str]) -> str | None:
        first = self._sites.get(min(held))
        if first is None or first.level != "inner":
            return None
        fused = (f for f, parts in FUSED.items() if held == {f"{first.parent}.{p}" for p in parts})
        return first.name if len(held) == 1 else next((f"{first.parent}.{f}" for f in fused), None)

    def _blocks_by_order(self) -> None:
        site = [name for name in self._reference_modules if self._sites[name].level == "block"]
        numbered = outermost(list(filter(is_block, self._candidate_modules)))
        for name, tapped in zip(site, numbered, strict=True) if len(site) == len(numbered) else ():
            if name not in self._spans:
                self._add(name, [tapped], "order")

    def _by_order(self, parent: str | None) -> None:
        """Between two matched siblings, pair what is left if the counts and the widths agree."""
        siblings = [name for name in self._reference_modules if self._sites[name].parent == parent]
        home = self._spans.get(parent or "", [""])[0]
        taken = [module for name in siblings for module in self._spans.get(name, [])]
        if parent and not home:  # the candidate calls no module for the block itself
            home = next((n.rpartition(".")[0] for n in taken), "\0")
        claimed = {module for span in self._spans.values() for module in span}
        free = outermost(
            [
                name
                for name in self._candidate_modules
                if name not in claimed
                and (name != home and is_within(name, home) if parent else not layer_of(name))
                and not any(is_within(name, other) or is_within(other, name) for other in taken)
            ]
        )
        waiting, low = [], -1
        for name in [*siblings, None]:
            if name is not None and name not in self._spans:
                if self._sites[name].has_weights and name not in self._never_called:
                    waiting.append(name)
                continue
            high = self._rank[self._spans[name][-1]] if name else len(self._candidate_modules)
            gap = [
                tapped
                for tapped in free
                if low < self._rank[tapped] < high
                and any(
                    self._fits(o, tapped, "in") and self._fits(o, tapped, "out") for o in waiting
                )
            ]
            for site, tapped in zip(waiting, gap, strict=True) if len(waiting) == len(gap) else ():
                self._add(site, [tapped], "order")
            waiting, low = [], high


def _in_call_order(taps: list[str]) -> list[str]:
    """Order modules by when they return, which both sides record alike."""
    modules = [module_of(tap) for tap in taps if Tap.parse(tap).role == "out"]
    return list(dict.fromkeys([*modules, *(module_of(tap) for tap in taps if tap != LOGITS)]))


def outermost(modules: list[str]) -> list[str]:
    known = set(modules)
    return [
        name
        for name in modules
        if not any(name[:at] in known for at, letter in enumerate(name) if letter == ".")
    ]


def _has_like_values(reference: Dump, tap: str, candidate: Dump, source: str, probe: str) -> bool:
    """Tell by their values whether two taps stand at the same place in both models."""
    if not (reference.has(probe, tap) and candidate.has(probe, source)):
        return False
    expected, actual = reference.read(probe, tap), candidate.read(probe, source)
    if expected.shape[1] != actual.shape[1]:
        return False
    count = min(len(expected), len(actual))
    a, b = (rows[-count:].astype(np.float64) for rows in (expected, actual))
    with np.errstate(all="ignore"):
        cosines = (a * b).sum(axis=1) / (np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1))
    return bool((cosines > LEAST_COSINE).mean() > 0.5)
