"""What a kind of model must say about itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from maxparity.records.probes import Prompt


@dataclass(frozen=True)
class Task:
    suits: Callable[[Mapping[str, Any]], bool]  # given config.json
    loader: str  # the class of transformers that loads it
    output: str  # the field of the model's result that is compared last
    prompts: list[Prompt]  # every run dumps these
    server_prompts: list[Prompt]  # these go to the tokenizer and the server alone
    # Given the loaded config: the keys that name a length at which the model changes its ways.
    lengths: Callable[[Mapping[str, Any]], dict[str, int]]
    generates: bool = True  # else it has no cache, and gives one embedding for a text
