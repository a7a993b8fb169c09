"""The probes of an encoder. Nothing continues them, and a long one is cut as the model asks."""

from collections.abc import Mapping
from typing import Any

from maxparity.errors import InputError
from maxparity.records.probes import Probe, Prompt
from maxparity.records.tasks import Recipe
from maxparity.reference.probe.probing import PAST, filler_prompt, unaided_probes

OVER_LIMIT = "over-limit"


def encoder_probes(
    tokenizer: Any, prompts: list[Prompt], fillers: Mapping[str, int], recipe: Recipe, longest: int
) -> list[Probe]:
    limit, lengths = recipe.most_tokens, dict(fillers)
    if limit and limit < longest:
        lengths = {name: min(n, limit - PAST) for name, n in lengths.items()} | {
            OVER_LIMIT: limit + PAST
        }
    elif longest - PAST > max(lengths.values(), default=0):
        lengths["longest"] = longest - PAST
    prompts = [*prompts, *(filler_prompt(tokenizer, *filler) for filler in lengths.items())]
    encoded = []
    for prompt in prompts:
        if prompt.messages:
            raise InputError(f"Prompt {prompt.name} is a chat, and an encoder takes plain text.")
        text = (prompt.text or "").lower() if recipe.lowers else prompt.text or ""
        ids = prompt.ids or tokenizer(text, truncation=bool(limit), max_length=limit)["input_ids"]
        if len(ids) >= longest:
            raise InputError(
                f"Prompt {prompt.name} has {len(ids)} tokens, and max_length is {longest}. "
                "Shorten it, or raise max_length in max_args."
            )
        encoded.append(list(ids))
    return unaided_probes(tokenizer, prompts, encoded)
