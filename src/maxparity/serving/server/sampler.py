"""The settings of a sampler."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any


@dataclass(frozen=True)
class Sampler:
    """A request's settings, under their names there. The defaults change nothing."""

    temperature: float = 1.0
    top_k: int = -1
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0

    def __str__(self) -> str:
        return ", ".join(f"{k}={v:g}" for k, v in vars(self).items() if v != getattr(Sampler, k))


def sampler_of(stated: Mapping[str, Any]) -> Sampler:
    numbers = {f.name: stated.get(f.name) for f in fields(Sampler)}
    found = Sampler(**{k: v for k, v in numbers.items() if isinstance(v, int | float)})  # type: ignore[arg-type]
    found = replace(found, top_k=found.top_k or -1)
    return replace(found, temperature=0, top_k=1) if stated.get("do_sample") is False else found
