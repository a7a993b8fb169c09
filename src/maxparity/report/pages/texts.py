"""Both sides' continuations of each probe."""

from dataclasses import dataclass

from maxparity.records.diagnosis import Divergence
from maxparity.records.probes import Probe
from maxparity.verdict.run_results import Evidence

SHOWN_TOKENS = 60  # of the prompt's end


@dataclass(frozen=True)
class Text:
    probe: Probe
    prompt: str
    sides: dict[str, list[str]]
    step: int | None  # of the first difference
    divergence: Divergence | None


def texts_of(evidence: Evidence) -> list[Text]:
    comparison = evidence.comparison
    generated = {g.probe: g for g in comparison.generations} if comparison else {}
    divergences = {d.probe: d for d in comparison.divergences} if comparison else {}
    texts = []
    for probe in evidence.probes:
        first, step = len(probe.prompt_ids), None
        sides = {"reference": probe.pieces[first:]}
        if found := generated.get(probe.name):
            sides["candidate"] = found.pieces
            pairs = enumerate(zip(found.ids, probe.continuation, strict=False))
            step = next(
                (at for at, (candidate, reference) in pairs if candidate != reference), None
            )
        prompt = "… " * (first > SHOWN_TOKENS) + "".join(probe.pieces[:first][-SHOWN_TOKENS:])
        texts.append(Text(probe, prompt, sides, step, divergences.get(probe.name)))
    return sorted(texts, key=lambda text: text.step is None)
