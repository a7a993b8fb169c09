"""A model that turns a text into an embedding."""

from collections.abc import Mapping
from typing import Any

from maxparity.records.probes import Prompt
from maxparity.records.tasks.task import Task

MODULES = "modules.json"  # sentence-transformers' list of what follows the transformer

_PROMPTS = [
    Prompt(name="short", text="The capital of France is Paris, and the capital of Italy is Rome."),
    Prompt(name="word", text="Lighthouse"),
    Prompt(name="code", text='def mean(xs):\n    """Average."""\n    return sum(xs) / len(xs)'),
    Prompt(name="multilingual", text="Über die Brücke fährt ein Zug. 今日は晴れ。 ¿Qué hora es?"),
]


def _suits(config: Mapping[str, Any]) -> bool:
    """BERT's kin are known by a config key, and any other by sentence-transformers' file."""
    is_bert = "attention_probs_dropout_prob" in config and not config.get("is_decoder")
    names = config.get("architectures") or [""]
    return MODULES in config or (is_bert and str(names[0]).endswith(("Model", "ForMaskedLM")))


ENCODER = Task(
    suits=_suits,
    loader="AutoModel",
    output="last_hidden_state",
    prompts=_PROMPTS,
    server_prompts=[],
    lengths=lambda _: {},
    generates=False,
)
