"""Turns prompts into probes: token ids, and the reference's greedy continuation."""

from typing import Any

import torch
from jinja2 import TemplateError

from maxparity.errors import InputError
from maxparity.records.probes import Probe, Prompt
from maxparity.reference.model import Decoder, Model

PLAIN_ENGLISH = (
    "The village stands on a hill above the river. Every morning the baker opens his shop at six, "
    "and the children walk past it on their way to school. In the summer the days are long and "
    "warm, and people sit outside in the evening to talk about the weather and the price of food. "
)
_PLACES = ["harbour", "library", "market", "station", "orchard", "workshop", "bridge"]
_THINGS = ["lamps", "maps", "baskets", "letters", "coins"]


def filler_prompt(tokenizer: Any, name: str, tokens: int) -> Prompt:
    """Write about `tokens` tokens of text that never repeats."""
    ledger = "".join(
        f"On day {day} the {_PLACES[day % 7]} received {day * 37 % 101 + 2} {_THINGS[day % 5]}. "
        for day in range(1, tokens // 4 + 2)
    )
    room = max(tokens - len(tokenizer("")["input_ids"]), 1)
    ids = tokenizer(PLAIN_ENGLISH + ledger, add_special_tokens=False)["input_ids"][:room]
    return Prompt(name=name, text=tokenizer.decode(ids).strip(), new_tokens=12)


def encode(tokenizer: Any, prompt: Prompt) -> list[int]:
    if prompt.messages is None:
        return list(tokenizer(prompt.text)["input_ids"])
    if not tokenizer.chat_template:
        raise InputError(
            f"Prompt {prompt.name} is a chat, and the model has no chat template. Give it as text."
        )
    messages = [message.model_dump() for message in prompt.messages]
    try:
        chat = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)
    except TemplateError as error:
        raise InputError(
            f"The model's chat template rejects prompt {prompt.name}: {error}. Correct either."
        ) from error
    return list(chat["input_ids"])


def stop_ids(model: Model, tokenizer: Any) -> set[int]:
    """Return the tokens at which transformers' `generate` stops, or else the tokenizer's."""
    stops = model.generation_config.eos_token_id
    stops = tokenizer.eos_token_id if stops is None else stops
    return set(stops) if isinstance(stops, list) else {stops} - {None}


def encode_all(tokenizer: Any, prompts: list[Prompt], max_length: int) -> list[list[int]]:
    encoded = [encode(tokenizer, prompt) for prompt in prompts]
    for prompt, ids in zip(prompts, encoded, strict=True):
        needed = len(ids) + prompt.new_tokens + 1
        if needed > max_length:
            raise InputError(
                f"Prompt {prompt.name} needs {needed} tokens with its continuation, and max_length "
                f"is {max_length}. Shorten it, or set max_args={{max_length: {needed}}} or more, "
                "which costs a compile."
            )
    return encoded


def make_probe(
    model: Model, tokenizer: Any, prompt: Prompt, ids: list[int], device: torch.device
) -> Probe:
    stops, decoder = stop_ids(model, tokenizer), Decoder(model, device)
    continuation: list[int] = []
    while len(continuation) < prompt.new_tokens and not stops.intersection(continuation):
        continuation.append(int(decoder.feed(continuation[-1:] or ids).argmax()))
    stopped = continuation[-1] in stops
    return Probe(
        prompt=prompt,
        prompt_ids=ids,
        continuation=continuation,
        stopped=stopped,
        reply=tokenizer.decode(continuation[: -1 if stopped else None], skip_special_tokens=True),
        pieces=[tokenizer.decode([token]) for token in ids + continuation],
    )
