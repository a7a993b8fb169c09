"""Holds an encoder's embeddings to the reference's: pooling, its norm, and a mixed batch."""

from collections.abc import Callable, Iterator, Mapping
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from maxparity.candidate.interface import Encoder
from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.metrics import relative_error
from maxparity.compare.measure.pooling import POOLINGS, in_words, pooled
from maxparity.records.probes import Probe
from maxparity.records.serving import Subcheck
from maxparity.records.taps import LOGITS, Tap
from maxparity.records.tasks import Recipe
from maxparity.records.verdict import Finding, Status
from maxparity.serving.decoding.scenarios import batch_sizes
from maxparity.serving.server.harness import RETRIES
from maxparity.store.dumps.tensors import Array

POOLING, MIXED_BATCH, TOKENS, SERVER = "pooling", "mixed batch", "token ids", "max serve"
NOT_AGAIN = "It did not happen again."
Way = tuple[tuple[str, ...], bool]  # the poolings, and whether the result is normalised


class Outcome(NamedTuple):
    subcheck: Subcheck
    findings: list[Finding]


def outcome(name: str, findings: list[Finding], agreed: str) -> Outcome:
    detail = findings[0].detail if findings else agreed
    subcheck = Subcheck(name=name, state="failed" if findings else "passed", detail=detail)
    return Outcome(subcheck, findings)


class Embeddings:
    def __init__(self, sides: Sides, probes: list[Probe], recipe: Recipe) -> None:
        self._sides, self._recipe, dump = sides, recipe, sides.reference.tensors
        self.probes = [probe for probe in probes if not dump.slot(probe.name, LOGITS).start]
        self._states = {probe.name: dump.read(probe.name, LOGITS) for probe in self.probes}
        self._limit = sides.reference.widest_limit(LOGITS)

    def pooling(self, vectors: Mapping[str, Array], name: str = POOLING) -> Outcome:
        """Judge the embeddings of texts that each ran alone."""
        recipe = self._recipe
        if recipe.unknown or set(recipe.pooling) - POOLINGS.keys():
            parts = ", ".join(recipe.unknown or recipe.pooling)
            detail = f"The embedding goes through {parts}, which maxparity does not compute."
            return Outcome(Subcheck(name=name, state="undecided", detail=detail), [])
        modes = dict.fromkeys([tuple(recipe.pooling), *((mode,) for mode in POOLINGS)])
        norms = (bool(recipe.normalises), not recipe.normalises)
        ways = ((own, norm) for own in filter(None, modes) for norm in norms)
        way = next((way for way in ways if self._fits(vectors, way)), None)
        if way is None:
            detail = (
                "The embedding is not what any of sentence-transformers' poolings makes of the "
                "reference's token states."
            )
            asked = tuple(recipe.pooling or ["mean"])
            detail += "".join(self._lengths(vectors, asked))
            fix = f"Take {in_words(asked)}, over the real tokens only."
            return outcome(name, [_finding(POOLING, "unexplained", detail, fix)], "")
        agreed = f"{len(vectors)} embeddings are {in_words(way[0])}{', normalised' * way[1]}."
        unstated = " The checkpoint does not say which it wants." * (not recipe.pooling)
        return outcome(name, list(self._departures(way, len(vectors))), agreed + unstated)

    def mixed_batch(self, runner: Encoder, alone: Mapping[str, Array]) -> Outcome:
        """A text must give the same beside a longer or a shorter one, first or last."""
        most = runner.runtime.max_batch_size
        if most < 2:
            detail = "The candidate takes one request at a time."
            return Outcome(Subcheck(name=MIXED_BATCH, state="not run", detail=detail), [])
        ordered = sorted(self.probes, key=lambda probe: len(probe.ids))
        mixed = [*ordered[:-1][: min(most - 1, 3)], ordered[-1]]
        short = (list(islice(cycle(ordered[:2]), size)) for size in batch_sizes(most))
        for batch in (mixed, mixed[::-1], *short):
            if miss := self._miss(runner, batch, alone):
                repeats = any(self._miss(runner, batch, alone) for _ in range(RETRIES))
                return outcome(MIXED_BATCH, [self._in_batch(runner, batch, *miss, repeats)], "")
        return outcome(
            MIXED_BATCH, [], f"Texts of different lengths agree, up to {most} at a time."
        )

    def served(self, embed: Callable[[list[str]], list[Array]]) -> Outcome:
        """Judge a server, whose `embed` raises ValueError if it fails. A fault must repeat."""
        first = self._ask(embed)
        if not first.findings or any(self._ask(embed).findings for _ in range(RETRIES)):
            return first
        detail = f"{first.findings[0].detail} {NOT_AGAIN} Suspect a race, and run once more."
        return Outcome(Subcheck(name=SERVER, state="undecided", detail=detail), [])

    def _ask(self, embed: Callable[[list[str]], list[Array]]) -> Outcome:
        texts = {probe.name: probe.prompt.text for probe in self.probes if probe.prompt.text}
        try:
            alone = self.pooling({name: embed([text])[0] for name, text in texts.items()}, SERVER)
            if alone.findings:
                return alone
            return self.pooling(dict(zip(texts, embed(list(texts.values())), strict=True)), SERVER)
        except (ValueError, IndexError) as error:
            detail, fix = f"/v1/embeddings fails: {error}", "Read the server's log."
            return outcome(SERVER, [_finding("request_failed", "suspected", detail, fix)], "")

    def _miss(
        self, runner: Encoder, batch: list[Probe], alone: Mapping[str, Array]
    ) -> tuple[int, float] | None:
        """Return the place and the error of the first text that differs from itself alone."""
        vectors = runner.embed([probe.ids for probe in batch])
        errors = (_gap(own, alone[p.name]) for p, own in zip(batch, vectors, strict=True))
        return next(((at, e) for at, e in enumerate(errors) if not e <= self._limit), None)

    def _fits(self, vectors: Mapping[str, Array], way: Way) -> bool:
        gaps = (_gap(vector, pooled(self._states[name], *way)) for name, vector in vectors.items())
        return all(gap <= self._limit for gap in gaps)

    def _lengths(self, vectors: Mapping[str, Array], modes: tuple[str, ...]) -> Iterator[str]:
        """Tell of embeddings that are wrong in their length alone."""
        units = {name: vector / np.linalg.norm(vector) for name, vector in vectors.items()}
        if self._fits(units, (modes, True)):
            name, vector = next(iter(vectors.items()))
            states = self._states[name]
            ratio = np.linalg.norm(vector) / np.linalg.norm(pooled(states, modes, False))
            yield (
                f" Its direction is right. For probe {name}, of {len(states)} tokens, it is "
                f"{ratio:.3g} times {in_words(modes)}."
            )

    def _departures(self, way: Way, texts: int) -> Iterator[Finding]:
        recipe, proof = self._recipe, f"That reproduces the embeddings of all {texts} texts."
        if recipe.pooling and list(way[0]) != recipe.pooling:
            asked = in_words(recipe.pooling)
            detail = f"The candidate takes {in_words(way[0])}; the checkpoint asks for {asked}."
            yield _finding(POOLING, "confirmed", f"{detail} {proof}", f"Take {asked}.")
        if recipe.normalises not in (None, way[1]):
            detail = "The candidate does not normalise the embedding; modules.json asks for that."
            fix = "Divide the embedding by its length."
            if way[1]:
                detail = "The candidate normalises the embedding; modules.json does not."
                fix = "Return the pooled vector as it is."
            yield _finding("normalisation", "confirmed", f"{detail} {proof}", fix)

    def _in_batch(
        self, runner: Encoder, batch: list[Probe], at: int, error: float, repeats: bool
    ) -> Finding:
        probe, longest = batch[at], max(len(other.ids) for other in batch)
        detail = (
            f"The embedding of probe {probe.name} ({len(probe.ids)} tokens) differs by {error:.2g} "
            f"in a batch of {len(batch)} whose longest text has {longest}."
        )
        fix = "Mask the padding in attention and in pooling, and count positions for each text."
        if not repeats:
            fix = "Look for a race, or for state that an earlier request left."
            return _finding("mixed_batch", "unexplained", f"{detail} {NOT_AGAIN}", fix)
        sites = list(self._wrong_sites(runner, batch, at))[:1]
        detail += "".join(f" {site} is the first to go wrong." for site in sites)
        found = _finding("mixed_batch", "suspected", detail, fix)
        return found.model_copy(update={"sites": sites, "option": "--max-batch-size=1"})

    def _wrong_sites(self, runner: Encoder, batch: list[Probe], at: int) -> Iterator[str]:
        taps: dict[str, Array] = {}

        def keep(tap: Tap, rows: Array) -> None:
            taps[tap.name] = rows

        runner.visit = keep
        runner.embed([probe.ids for probe in batch])
        runner.visit = None
        end = sum(len(probe.ids) for probe in batch[: at + 1])
        for point in (point for point in self._sides.alignment.points if point.source in taps):
            expected = self._sides.reference.tensors.read(batch[at].name, point.tap)
            rows = taps[point.source][end - len(expected) : end]
            limit = self._sides.reference.widest_limit(point.tap)
            if rows.shape == expected.shape and not relative_error(rows, expected).max() <= limit:
                yield point.site


def token_ids(
    probes: list[Probe], found: Mapping[str, list[int] | str], limit: int | None
) -> Outcome:
    """`found` has each probe's ids from the port's tokenizer, or the error that it raised."""
    findings: dict[str, Finding] = {}
    for probe in (probe for probe in probes if found[probe.name] != probe.ids):
        ids, is_cut = found[probe.name], len(probe.ids) == limit
        gives = f"raises {ids}" if isinstance(ids, str) else f"gives {len(ids)} ids, {ids[:6]}..."
        detail = f"On probe {probe.name} the tokenizer {gives}"
        if is_cut and (isinstance(ids, str) or ids[:8] == probe.ids[:8]):
            detail += f" sentence_bert_config.json asks to cut a text at {limit} tokens."
            fix = f"Truncate to {limit} tokens, and keep the closing special token."
            # Cut as the checkpoint asks, the port's ids must be the reference's.
            is_proven = [*ids[: len(probe.ids) - 1], *ids[-1:]] == probe.ids
            status: Status = "confirmed" if is_proven else "suspected"
            findings.setdefault("truncation", _finding("truncation", status, detail, fix))
        else:
            detail += f" The reference's gives {len(probe.ids)}, {probe.ids[:6]}..."
            fix = "Encode the text as the model's tokenizer does, with its special tokens."
            findings.setdefault("ids", _finding("prompt_tokens", "suspected", detail, fix))
    return outcome(
        TOKENS, list(findings.values()), f"{len(probes)} texts have the reference's ids."
    )


def _gap(vector: Array, expected: Array) -> float:
    if vector.shape != expected.shape:
        return np.inf
    return float(np.linalg.norm(vector - expected) / np.linalg.norm(expected))


def _finding(cause: str, status: Status, detail: str, fix: str) -> Finding:
    return Finding(sites=[], cause=cause, status=status, detail=detail, fix=fix)
