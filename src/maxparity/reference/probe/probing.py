"""Turns prompts into probes: token ids, and the reference's greedy continuation."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import torch
from jinja2 import TemplateError

from maxparity.errors import InputError
from maxparity.records.probes import Choice, Message, Prefix, Probe, Prompt
from maxparity.records.tasks import Recipe
from maxparity.reference.load.model import Decoder, Model, used_vocabulary

CHOICES = 8
PAST = 16  # tokens by which a probe passes a length that the config names
PLAIN_ENGLISH = (
    "The village stands on a hill above the river. Every morning the baker opens his shop at six, "
    "and the children walk past it on their way to school. In the summer the days are long and "
    "warm, and people sit outside in the evening to talk about the weather and the price of food. "
)
_PLACES = ["harbour", "library", "market", "station", "orchard", "workshop", "bridge"]
_THINGS = ["lamps", "maps", "baskets", "letters", "coins"]
OVER_LIMIT = "over-limit"


def filler_prompt(tokenizer: Any, name: str, tokens: int) -> Prompt:
    """Write about `tokens` tokens of text that never repeats."""
    ledger = "".join(
        f"On day {day} the {_PLACES[day % 7]} received {day * 37 % 101 + 2} {_THINGS[day % 5]}. "
        for day in range(1, tokens // 4 + 2)
    )
    room = max(tokens - len(tokenizer("")["input_ids"]), 1)
    ids = tokenizer(PLAIN_ENGLISH + ledger, add_special_tokens=False)["input_ids"][:room]
    return Prompt(name=name, text=tokenizer.decode(ids).strip(), new_tokens=12)


def crossing_prompts(
    tokenizer: Any, lengths: Iterable[int], covered: int, max_length: int
) -> list[Prompt]:
    """Write a prompt that runs past each length above `covered`, as far as there is room."""
    room = max_length - 24
    return [
        filler_prompt(tokenizer, f"past-{length}", min(length + PAST, room)).model_copy(
            update={"crosses": length, "new_tokens": 4}
        )
        for length in sorted(set(lengths))
        if covered - PAST < length < room
    ]


def encode(tokenizer: Any, prompt: Prompt) -> list[int]:
    if prompt.ids:
        return prompt.ids[:-1]
    if prompt.messages is None:
        return list(tokenizer(prompt.text)["input_ids"])
    if not tokenizer.chat_template:
        raise InputError(
            f"Prompt {prompt.name} is a chat, and the model has no chat template. Give it as text."
        )
    fields = prompt.chat(for_template=True)
    options = fields.get("chat_template_kwargs", {})
    try:
        chat = tokenizer.apply_chat_template(
            fields["messages"],
            tools=fields.get("tools"),
            return_dict=True,
            **{"add_generation_prompt": True} | options,
        )
    except (TemplateError, TypeError, ValueError, LookupError) as error:
        raise InputError(
            f"The model's chat template rejects prompt {prompt.name}: {error}. Correct either."
        ) from error
    return list(chat["input_ids"])


def stop_ids(model: Model, tokenizer: Any) -> set[int]:
    """Return the tokens at which transformers' `generate` stops, or else the tokenizer's."""
    stops = model.generation_config.eos_token_id
    stops = tokenizer.eos_token_id if stops is None else stops
    return set(stops) if isinstance(stops, list) else {stops} - {None}


def declared_stop_ids(model: Model, tokenizer: Any) -> set[int]:
    """Return every token that one of the model's files calls the end of a sequence."""
    named = [tokenizer.eos_token_id, getattr(model.config.get_text_config(), "eos_token_id", None)]
    flat = [token for item in named for token in (item if isinstance(item, list) else [item])]
    return stop_ids(model, tokenizer) | {token for token in flat if token is not None}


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


def prefixes(tokenizer: Any, prompt: Prompt) -> list[Prefix]:
    """Cut the text, or a chat's last message, to 1, 2, 4 ... characters."""
    text = prompt.messages[-1].content if prompt.messages else prompt.text or ""
    found = []
    for cut in (text[: 2**power] for power in range(max(len(text) - 1, 0).bit_length())):
        short = Prompt(name=prompt.name, text=cut)
        if prompt.messages:
            short = Prompt(name=prompt.name, messages=[Message(role="user", content=cut)])
        with suppress(InputError):
            found.append(Prefix(prompt=short, ids=encode(tokenizer, short)))
    return found


def make_probe(
    model: Model, tokenizer: Any, prompt: Prompt, ids: list[int], device: torch.device
) -> Probe:
    stops, decoder = stop_ids(model, tokenizer), Decoder(model, device)
    used = used_vocabulary(tokenizer, model)
    continuation: list[int] = []
    choices = []
    while len(continuation) < prompt.new_tokens and not stops.intersection(continuation):
        logits = decoder.feed(continuation[-1:] or ids)
        # A server never draws a padding id, though its logprobs are over every logit.
        logprobs = logits.double().log_softmax(0)[:used]
        continuation.append(prompt.ids[-1] if prompt.ids else int(logits[:used].argmax()))
        best = logprobs.topk(min(CHOICES, len(logprobs)))
        pairs = zip(best.indices.tolist(), best.values.tolist(), strict=True)
        choices.append([Choice(token=token, logprob=value) for token, value in pairs])
    stopped = continuation[-1] in stops
    return Probe(
        prompt=prompt,
        prompt_ids=ids,
        continuation=continuation,
        stopped=stopped,
        reply=tokenizer.decode(continuation[: -1 if stopped else None], skip_special_tokens=True),
        pieces=[tokenizer.decode([token]) for token in ids + continuation],
        choices=choices,
        prefixes=prefixes(tokenizer, prompt),
    )


def unaided_probes(tokenizer: Any, prompts: list[Prompt], encoded: list[list[int]]) -> list[Probe]:
    """Make probes with no model to continue them: each takes its own last token as the next."""
    probes = []
    for prompt, ids in zip(prompts, encoded, strict=True):
        whole = prompt.ids or ids
        pieces = [tokenizer.decode([token]) for token in whole]
        probes.append(
            Probe(
                prompt=prompt,
                prompt_ids=whole[:-1],
                continuation=whole[-1:],
                stopped=False,
                reply="",
                pieces=pieces,
            )
        )
    return probes


def optional_probes(
    model: Model, tokenizer: Any, prompts: list[Prompt], max_length: int, device: torch.device
) -> list[Probe]:
    """Make a probe of each prompt that fits, and that the chat template accepts."""
    probes = []
    for prompt in prompts:
        with suppress(InputError):
            (ids,) = encode_all(tokenizer, [prompt], max_length)
            if max(ids) < len(model.get_input_embeddings().weight):
                probes.append(make_probe(model, tokenizer, prompt, ids, device))
    return probes


def encoder_probes(
    tokenizer: Any, prompts: list[Prompt], fillers: Mapping[str, int], recipe: Recipe, longest: int
) -> list[Probe]:
    """Nothing continues an encoder's probes, and a long one is cut as the model asks."""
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
