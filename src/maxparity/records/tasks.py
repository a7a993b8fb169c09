"""The kinds of model: a causal decoder, and an encoder that turns a text into an embedding."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from maxparity.records.base import Record
from maxparity.records.probes import Message, Prompt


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


_DECODER_PROMPTS = [
    Prompt(name="short", text="The capital of France is Paris, and the capital of Italy is"),
    # The answer is short, so that the reference reaches its stop token.
    Prompt(
        name="chat",
        messages=[Message(role="user", content="What is the capital of Japan?")],
        new_tokens=24,
    ),
    Prompt(name="code", text='def mean(xs):\n    """Average."""\n    return sum(xs) /'),
    Prompt(name="multilingual", text="Über die Brücke fährt ein Zug. 今日は晴れ。 ¿Qué hora es?"),
]

# These test the tokenizer. The chats that test the template follow from it.
_FOR_THE_SERVER = [
    Prompt(name="bytes", text=" 猫 é 🙂\n 猫 é 🙂\n 猫 é 🙂\n", new_tokens=12, for_server=True),
    Prompt(
        name="punctuation",
        text="A , b . it 's  OK !\tA , b . it 's  OK !\tA , b . it 's ",
        for_server=True,
    ),
]

_LENGTH = re.compile(r"window|chunk|original_max_position|floor_scale|index_topk")
_NO_LENGTH = re.compile(r"layer|pattern|feed_forward")


def named_lengths(config: Mapping[str, Any]) -> dict[str, int]:
    """Find each window, chunk, original context and floor, in nested settings too."""
    lengths: dict[str, int] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            lengths |= named_lengths(value)
            if value.get("rope_type") == "dynamic" and "max_position_embeddings" in config:
                lengths["max_position_embeddings"] = config["max_position_embeddings"]
        elif (
            type(value) is int
            and value > 1
            and _LENGTH.search(str(key))
            and not _NO_LENGTH.search(key)
        ):
            lengths[key] = value
    return lengths


DECODER = Task(
    suits=lambda _: True,  # transformers says why, if it cannot load the model as one
    loader="AutoModelForCausalLM",
    output="logits",
    prompts=_DECODER_PROMPTS,
    server_prompts=_FOR_THE_SERVER,
    lengths=named_lengths,
)


class Recipe(Record):
    """How a text becomes an embedding, as a checkpoint's sentence-transformers files say."""

    pooling: list[str] = []  # their results lie side by side. Empty if the files name none
    normalises: bool | None = None  # None if there are no such files
    most_tokens: int | None = None  # a longer text is cut
    lowers: bool = False
    unknown: list[str] = []  # modules that follow the pooling, and are not computed here


MODULES = "modules.json"  # sentence-transformers' list of what follows the transformer

_ENCODER_PROMPTS = [
    Prompt(name="short", text="The capital of France is Paris, and the capital of Italy is Rome."),
    Prompt(name="word", text="Lighthouse"),
    Prompt(name="code", text='def mean(xs):\n    """Average."""\n    return sum(xs) / len(xs)'),
    Prompt(name="multilingual", text="Über die Brücke fährt ein Zug. 今日は晴れ。 ¿Qué hora es?"),
]


def _is_encoder(config: Mapping[str, Any]) -> bool:
    """BERT's kin are known by a config key, and any other by sentence-transformers' file."""
    is_bert = "attention_probs_dropout_prob" in config and not config.get("is_decoder")
    names = config.get("architectures") or [""]
    return MODULES in config or (is_bert and str(names[0]).endswith(("Model", "ForMaskedLM")))


ENCODER = Task(
    suits=_is_encoder,
    loader="AutoModel",
    output="last_hidden_state",
    prompts=_ENCODER_PROMPTS,
    server_prompts=[],
    lengths=lambda _: {},
    generates=False,
)


TASKS: dict[str, Task] = {"encoder": ENCODER, "decoder": DECODER}


def task_for(config: Mapping[str, Any]) -> str:
    """Name the first task that suits a config.json, with the names of the model's files added."""
    return next(name for name, task in TASKS.items() if task.suits(config))
