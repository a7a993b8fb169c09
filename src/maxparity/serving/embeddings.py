"""Holds an encoder's embeddings to the reference's: pooling, its norm, and a mixed batch."""

from collections.abc import Callable, Iterator, Mapping
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from maxparity.candidate.interface import Encoder
from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.metrics import relative_error
from maxparity.compare.measure.pooling import POOLINGS, pooled
from maxparity.records.evidence.embeddings import Embedding, WrongEmbedding
from maxparity.records.evidence.hypothesis import Proof
from maxparity.records.evidence.serving import OptionTried, Serving, ServingResult, Topic
from maxparity.records.probes import Probe
from maxparity.records.remarks import Remark
from maxparity.records.taps import LOGITS
from maxparity.records.tasks import Recipe
from maxparity.serving.budgets import RETRIES
from maxparity.serving.decoding.scenarios import batch_sizes
from maxparity.store.dumps.tensors import Array

NEARLY = 32  # tokens by which the longest probe may fall short of the longest text
Embed = Callable[[list[str]], list[Array]]  # of a server. It raises ValueError if that fails


class Pooling(NamedTuple):
    modes: list[str]
    normalises: bool


class Embeddings:
    def __init__(self, sides: Sides, probes: list[Probe], recipe: Recipe) -> None:
        self._sides, self._recipe, dump = sides, recipe, sides.reference.tensors
        self.probes = [probe for probe in probes if not dump.slot(probe.name, LOGITS).start]
        self._states = {probe.name: dump.read(probe.name, LOGITS) for probe in self.probes}
        self._limit = sides.reference.widest_limit(LOGITS)

    def pooling(self, vectors: Mapping[str, Array], topic: Topic = "pooling") -> ServingResult:
        """Judge the embeddings of texts that each ran alone."""
        recipe = self._recipe
        if recipe.unknown or set(recipe.pooling) - POOLINGS.keys():
            remark = Embedding.POOLING_NOT_COMPUTED.of(parts=recipe.unknown or recipe.pooling)
            return ServingResult.of(topic, "undecided", remark)
        modes = filter(None, [recipe.pooling, *([mode] for mode in POOLINGS)])
        norms = (bool(recipe.normalises), not recipe.normalises)
        known = (Pooling(own, normalises) for own in modes for normalises in norms)
        taken = next((own for own in known if self._errors(vectors, own).max() <= 1), None)
        if taken is None:
            return _failed(topic, "pooling", self._unknown_pooling(vectors))
        if departures := list(self._departures(topic, vectors, taken)):
            return sum(departures, ServingResult())
        remark = Embedding.EMBEDDINGS_AGREE.of(
            texts=len(vectors),
            taken=taken.modes,
            normalises=taken.normalises,
            is_stated=bool(recipe.pooling),
        )
        return ServingResult.of(topic, "passed", remark)

    def mixed_batch(self, runner: Encoder, alone: Mapping[str, Array]) -> ServingResult:
        """A text must give the same beside a longer or a shorter one, first or last."""
        most = runner.runtime.max_batch_size
        if most < 2:
            return ServingResult.of("mixed_batch", "not_applicable", Serving.ONE_AT_A_TIME.of())
        ordered = sorted(self.probes, key=lambda probe: len(probe.ids))
        mixed = [*ordered[:-1][: min(most - 1, 3)], ordered[-1]]
        short = (list(islice(cycle(ordered[:2]), size)) for size in batch_sizes(most))
        for batch in (mixed, mixed[::-1], *short):
            if miss := self._miss(runner, batch, alone):
                repeats = any(self._miss(runner, batch, alone) for _ in range(RETRIES))
                return self._in_batch(runner, batch, *miss, repeats)
        return ServingResult.of(
            "mixed_batch", "passed", Embedding.MIXED_BATCHES_AGREE.of(most=most)
        )

    def served(self, embed: Embed) -> ServingResult:
        """A server's fault must repeat."""
        first = self._ask(embed)
        if not first.faults or any(self._ask(embed).faults for _ in range(RETRIES)):
            return first
        remark = Serving.NOT_REPEATED.of(seen=first.faults[0].seen)
        return ServingResult.of("alone", "undecided", remark)

    def _ask(self, embed: Embed) -> ServingResult:
        texts = {probe.name: probe.prompt.text for probe in self.probes if probe.prompt.text}
        try:
            alone = self.pooling({name: embed([text])[0] for name, text in texts.items()}, "alone")
            if alone.faults:
                return alone
            return self.pooling(dict(zip(texts, embed(list(texts.values())), strict=True)), "alone")
        except (ValueError, IndexError) as error:
            seen = Embedding.EMBEDDINGS_REQUEST_FAILS.of(error=str(error))
            return _failed("alone", "request_failed", seen)

    def _errors(self, vectors: Mapping[str, Array], pooling: Pooling) -> Array:
        """Return each text's error against that pooling of the reference's states, in limits."""
        errors = [
            _error(own, pooled(self._states[name], *pooling)) for name, own in vectors.items()
        ]
        return np.array([error / self._limit for error in errors] or [0.0])

    def _unknown_pooling(self, vectors: Mapping[str, Array]) -> Remark:
        """The embeddings may be wrong in their length alone."""
        asked = self._recipe.pooling or ["mean"]
        units = {name: vector / np.linalg.norm(vector) for name, vector in vectors.items()}
        if not self._errors(units, Pooling(asked, True)).max() <= 1:
            return Embedding.UNKNOWN_POOLING.of(asked=asked)
        name, vector = next(iter(vectors.items()))
        states = self._states[name]
        ratio = float(np.linalg.norm(vector) / np.linalg.norm(pooled(states, asked, False)))
        return Embedding.WRONG_LENGTH.of(probe=name, tokens=len(states), ratio=ratio, asked=asked)

    def _departures(
        self, topic: Topic, vectors: Mapping[str, Array], taken: Pooling
    ) -> Iterator[ServingResult]:
        """Yield each way in which the pooling that reproduces them is not the checkpoint's."""
        recipe, texts, left = self._recipe, len(vectors), self._errors(vectors, taken)

        def proof(without: Pooling) -> Proof:
            excess = self._errors(vectors, without)
            with np.errstate(divide="ignore"):
                reduction = np.median(excess[excess > 1]) / np.median(left[excess > 1])
            return Proof(
                excess=excess.max(),
                left=left.max(),
                typical_left=np.median(left),
                reduction=reduction,
            )

        if recipe.pooling and taken.modes != recipe.pooling:
            seen = Embedding.OTHER_POOLING.of(taken=taken.modes, asked=recipe.pooling, texts=texts)
            yield _failed(topic, "pooling", seen, proof(taken._replace(modes=recipe.pooling)))
        if recipe.normalises not in (None, taken.normalises):
            kind = Embedding.NORMALISED if taken.normalises else Embedding.NOT_NORMALISED
            without = taken._replace(normalises=not taken.normalises)
            yield _failed(topic, "normalisation", kind.of(texts=texts), proof(without))

    def _miss(
        self, runner: Encoder, batch: list[Probe], alone: Mapping[str, Array]
    ) -> tuple[int, float] | None:
        """Return the place and the error of the first text that differs from itself alone."""
        vectors = runner.embed([probe.ids for probe in batch])
        errors = (_error(own, alone[p.name]) for p, own in zip(batch, vectors, strict=True))
        return next(((at, e) for at, e in enumerate(errors) if not e <= self._limit), None)

    def _in_batch(
        self, runner: Encoder, batch: list[Probe], at: int, error: float, repeats: bool
    ) -> ServingResult:
        seen = Embedding.DIFFERS_IN_BATCH.of(
            probe=batch[at].name,
            tokens=len(batch[at].ids),
            error=error,
            size=len(batch),
            longest=max(len(probe.ids) for probe in batch),
        )
        if not repeats:
            return _failed("mixed_batch", "mixed_batch", seen, repeats=False)
        sites = list(self._wrong_sites(runner, batch, at))[:1]
        alone = OptionTried(flag="--max-batch-size=1", cures=True)
        return _failed("mixed_batch", "mixed_batch", seen, sites=sites, options=[alone])

    def _wrong_sites(self, runner: Encoder, batch: list[Probe], at: int) -> Iterator[str]:
        taps: dict[str, Array] = {}
        runner.visit = lambda tap, rows: taps.update({tap.name: rows})
        runner.embed([probe.ids for probe in batch])
        runner.visit = None
        end = sum(len(probe.ids) for probe in batch[: at + 1])
        for point in (point for point in self._sides.alignment.points if point.source in taps):
            expected = self._sides.reference.tensors.read(batch[at].name, point.tap)
            rows = taps[point.source][end - len(expected) : end]
            limit = self._sides.reference.widest_limit(point.tap)
            if rows.shape == expected.shape and not relative_error(rows, expected).max() <= limit:
                yield point.site


def longest_text(probes: list[Probe], limits: list[int]) -> ServingResult:
    """Every probe has been compared at each site by now. The least of `limits` bounds a text."""
    tokens = max(len(probe.ids) for probe in probes)
    most = min(limits, default=tokens)
    if tokens + NEARLY >= most:
        remark = Embedding.LONGEST_TEXT.of(tokens=tokens, most=most)
        return ServingResult.of("longest_text", "passed", remark)
    remark = Embedding.LONGEST_TEXT_FALLS_SHORT.of(tokens=tokens, most=most)
    return ServingResult.of("longest_text", "unreached", remark)


def text_ids(
    probes: list[Probe], encode: Callable[[str], list[int] | str], limit: int | None
) -> ServingResult:
    """`encode` gives a text's ids from the port's tokenizer, or the error that it raised."""
    texts = [(probe, encode(probe.prompt.text)) for probe in probes if probe.prompt.text]
    found: dict[str, ServingResult] = {}
    for probe, ids in ((probe, ids) for probe, ids in texts if ids != probe.ids):
        if isinstance(ids, str):
            given = Embedding.TOKENIZER_RAISES.of(probe=probe.name, error=ids)
        else:
            given = Embedding.TOKENIZER_GIVES.of(probe=probe.name, count=len(ids), ids=ids[:6])
        length = len(probe.ids)
        if length == limit and (isinstance(ids, str) or ids[:8] == probe.ids[:8]):
            cause, seen = "truncation", Embedding.NOT_TRUNCATED.of(given=given, limit=length)
            # Cut as the checkpoint asks, the port's ids must be the reference's. No noise applies.
            proof = Proof() if [*ids[: length - 1], *ids[-1:]] == probe.ids else None
        else:
            cause, proof = "prompt_tokens", None
            seen = Embedding.OTHER_TEXT_IDS.of(given=given, count=length, ids=probe.ids[:6])
        found.setdefault(cause, _failed("token_ids", cause, seen, proof))
    if found:
        return sum(found.values(), ServingResult())
    return ServingResult.of("token_ids", "passed", Embedding.TEXT_IDS_AGREE.of(texts=len(texts)))


def _error(vector: Array, expected: Array) -> float:
    if vector.shape != expected.shape:
        return np.inf
    return float(np.linalg.norm(vector - expected) / np.linalg.norm(expected))


def _failed(
    topic: Topic, cause: str, seen: Remark, proof: Proof | None = None, **fields: Any
) -> ServingResult:
    fault = WrongEmbedding(topic=topic, cause=cause, seen=seen, **fields)
    return ServingResult.failed(fault, proof=proof)
