"""A causal language model."""

import re
from collections.abc import Mapping
from typing import Any

from maxparity.records.probes import Message, Prompt
from maxparity.records.tasks.task import Task

_PROMPTS = [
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
    prompts=_PROMPTS,
    server_prompts=_FOR_THE_SERVER,
    lengths=named_lengths,
)
