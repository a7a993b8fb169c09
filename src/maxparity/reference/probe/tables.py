"""Finds a model's embeddings and experts, and runs it as far as its first block."""

import re
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from maxparity.records.probes import Tables
from maxparity.reference.load.hooks import EndPass, Visitor, visiting
from maxparity.reference.load.model import Model
from maxparity.reference.load.structure import Structure
from maxparity.reference.runner import ReferenceModel

LOOKUP_LENGTH = 1024  # tokens
STEERED_LENGTH = 512
_POSITION_OFFSET = 8  # the most rows that a table of positions has before the first one's
_PLACEHOLDER = re.compile(r"(image|video|audio|vision|[be]o[ia])_.*token")


def tables_of(runner: ReferenceModel, max_length: int, longest_probe: int) -> Tables:
    model, generates = runner.model, runner.task.generates
    text, embedding = model.config.get_text_config(), model.get_input_embeddings()
    named = [value for key, value in model.config.to_dict().items() if _PLACEHOLDER.match(key)]
    if not generates:  # an encoder may count positions by its padding
        named.append(text.pad_token_id)
    head = model.get_output_embeddings() if generates else None
    rows = runner.vocabulary or len(embedding.weight)
    return Tables(
        vocabulary=runner.vocabulary or (rows if head is None else len(head.weight)),
        rows=rows,
        reserved=[token for token in named if type(token) is int],
        # A request that generates needs room for one more token.
        lookup_length=min(_learned_positions(runner) or LOOKUP_LENGTH, max_length - generates),
        experts=max(site.experts for site in runner.structure.sites.values()),
        steered_length=min(longest_probe, STEERED_LENGTH),
    )


def _learned_positions(runner: ReferenceModel) -> int | None:
    """Count the tokens that a table of positions has room for, if there is one."""
    stated = getattr(runner.model.config.get_text_config(), "max_position_embeddings", None) or 0
    for table in runner.structure.modules.values():
        if not isinstance(table, nn.Embedding) or table is runner.model.get_input_embeddings():
            continue
        if 0 <= table.num_embeddings - stated <= _POSITION_OFFSET:
            first = 0 if table.padding_idx is None else table.padding_idx + 1
            return min(stated, table.num_embeddings - first)
    return None


def run_until_blocks(
    model: Model, structure: Structure, ids: list[int], device: torch.device, visit: Visitor
) -> None:
    """Visit the taps up to the first block's input."""

    def stop(*_: Any) -> None:
        raise EndPass

    name, block = next(iter(structure.at("block").items()))
    with (
        visiting(structure.at("outer") | {name: block}, len(ids), visit),
        block.register_forward_pre_hook(stop),
        torch.no_grad(),
        suppress(EndPass),
    ):
        model(torch.tensor([ids], device=device), use_cache=False)
