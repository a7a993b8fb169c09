"""Checks that the reference deserves to be one, and makes the probes while it is loaded."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

import torch
from torch import Tensor

from maxparity.errors import InputError
from maxparity.records.plan import Reference
from maxparity.records.probes import Probe, Prompt
from maxparity.records.results import Health, Length
from maxparity.records.tasks import TASKS
from maxparity.reference.load.devices import torch_device
from maxparity.reference.load.model import (
    Model,
    UnloadableError,
    load_tokenizer,
    load_with_info,
    logits_of,
)
from maxparity.reference.load.structure import Structure
from maxparity.reference.noise.widening import decoding, widening
from maxparity.reference.probe.chat_probes import template_chats
from maxparity.reference.probe.probing import (
    PLAIN_ENGLISH,
    crossing_prompts,
    declared_stop_ids,
    encode_all,
    encoder_probes,
    filler_prompt,
    make_probe,
    optional_probes,
    stop_ids,
    unaided_probes,
)
from maxparity.store.checkpoints.sentence_files import read_recipe

_SAMPLED = 16  # values, which tell most tensors apart without reading them
# A trained model's loss on plain English is far below that of guessing, ln(vocabulary).
SANE_SHARE_OF_GUESSING = 0.7
# An i.i.d. matrix's largest singular value lies at the edge of the Marchenko-Pastur bulk.
RANDOM_SPECTRAL_RATIO = 1.1


def examine(
    reference: Reference,
    prompts: list[Prompt],
    fillers: dict[str, int],
    max_length: int,
    check_text: bool,
    optional: Sequence[Prompt] = (),
    may_not_load: bool = False,
) -> tuple[Health, list[Probe]]:
    """Return the probes of `prompts`, the fillers, the lengths, and those `optional` that work."""
    tokenizer = load_tokenizer(reference.model)
    if not TASKS[reference.model.task].generates:
        recipe = read_recipe(reference.model.path)
        probes = encoder_probes(tokenizer, prompts, fillers, recipe, max_length)
        return _of_an_encoder(reference, probes), probes
    notes = []
    if not tokenizer.chat_template:
        prompts = [prompt for prompt in prompts if prompt.name != "chat"]
        notes.append("The model has no chat template, so the chat probe was left out.")
    prompts = [*prompts, *(filler_prompt(tokenizer, *filler) for filler in fillers.items())]
    encoded = encode_all(tokenizer, prompts, max_length)

    try:
        model, info = load_with_info(reference.model, reference.attention)
    except UnloadableError as error:
        if not may_not_load:
            raise
        notes.append(f"Nothing can be replayed. {error}")
        return Health(problems=[], notes=notes, loads=False), unaided_probes(
            tokenizer, prompts, encoded
        )
    if unused := info["unexpected_keys"]:
        notes.append(f"The reference ignores these tensors of its checkpoint: {_some(unused)}.")
    if problems := _weight_problems(model, info):
        return Health(problems=problems, notes=notes), []
    _require_known(reference, model, encoded)

    task = TASKS[reference.model.task]
    lengths = task.lengths(model.config.get_text_config().to_dict())
    crossing = crossing_prompts(
        tokenizer, lengths.values(), max(fillers.values(), default=0), max_length
    )
    prompts, encoded = prompts + crossing, encoded + encode_all(tokenizer, crossing, max_length)
    chats = template_chats(tokenizer, reference.model, prompts, max_length, _vocabulary(model))
    is_random = _looks_random(model)
    device = torch_device(reference.devices)
    structure = Structure(model)
    with decoding(model, structure.at("block").values(), device):
        probes = [
            make_probe(model, tokenizer, *pair, device)
            for pair in zip(prompts, encoded, strict=True)
        ]
        written = [probe.ids for probe in probes if not probe.prompt.ids]
        probes = [probe for probe in probes if probe.prompt.ids not in written]
        extra = optional_probes(model, tokenizer, [*optional, *chats.prompts], max_length, device)
        english = tokenizer(PLAIN_ENGLISH)["input_ids"][:max_length]
        logits = logits_of(model, english, device, task)
    problems = [
        f"The logits of probe {probe.name} are not finite."
        for probe in probes
        if not all(math.isfinite(step[0].logprob) for step in probe.choices)
    ]
    loss = float(torch.nn.functional.cross_entropy(logits[:-1].cpu(), torch.tensor(english[1:])))
    if is_random:
        notes.append("The reference's weights look random, so its text was not judged.")
    elif not check_text:
        notes.append("check_text is off, so the reference's text was not judged.")
    elif not problems:
        problems = _text_problems(loss, logits.shape[-1], probes)
    health = Health(
        problems=problems,
        notes=notes,
        lengths=[Length(key=key, tokens=tokens) for key, tokens in lengths.items()],
        stop_ids=sorted(stop_ids(model, tokenizer)),
        declared_stop_ids=sorted(declared_stop_ids(model, tokenizer)),
        declares_penalty=model.generation_config.repetition_penalty not in (None, 1),
        has_experts=any(site.experts for site in structure.sites.values()),
        equal_weights=equal_weights(structure),
        template_gaps=chats.gaps,
    )
    return health, probes + extra


def _of_an_encoder(reference: Reference, probes: list[Probe]) -> Health:
    model, info = load_with_info(reference.model, reference.attention)
    problems, task = _weight_problems(model, info), TASKS[reference.model.task]
    _require_known(reference, model, [probe.ids for probe in probes])
    device = torch.device("cpu")
    with widening(model):
        for probe in probes if not problems else ():
            if not logits_of(model, probe.ids, device, task).isfinite().all():
                problems.append(f"The states of probe {probe.name} are not finite.")
    return Health(problems=problems, notes=[], equal_weights=equal_weights(Structure(model)))


def _vocabulary(model: Model) -> int:
    return len(model.get_input_embeddings().weight)


def _require_known(reference: Reference, model: Model, encoded: list[list[int]]) -> None:
    if (highest := max(map(max, encoded))) >= (known := _vocabulary(model)):
        raise InputError(
            f"The tokenizer of '{reference.model.name}' gives token id {highest}, and the model "
            f"has {known} embeddings. Save the tokenizer that belongs to it."
        )


def _weight_problems(model: Model, info: dict[str, Any]) -> list[str]:
    groups = {
        "are missing from the checkpoint, so transformers made them up": info["missing_keys"],
        "have another shape in the checkpoint": [entry[0] for entry in info["mismatched_keys"]],
        "are not finite": [n for n, p in model.named_parameters() if not _is_finite(p)],
    }
    return [f"These weights {what}: {_some(names)}." for what, names in groups.items() if names]


def _is_finite(weight: torch.Tensor) -> bool:
    weight = weight.float() if weight.itemsize == 1 else weight  # fp8 has no extremes
    return not weight.numel() or all(end.isfinite() for end in weight.aminmax())


def _looks_random(model: Model) -> bool:
    matrices = [p[:256, :256] for p in model.parameters() if p.ndim == 2 and min(p.shape) >= 16]
    ratios = []
    for matrix in matrices[:: max(len(matrices) // 16, 1)]:
        centred = matrix.float() - matrix.float().mean()
        edge = float(centred.std()) * sum(map(math.sqrt, matrix.shape))
        ratios.append(float(torch.linalg.matrix_norm(centred, 2)) / edge if edge else 0.0)
    return bool(ratios) and median(ratios) < RANDOM_SPECTRAL_RATIO


def _text_problems(loss: float, vocabulary: int, probes: list[Probe]) -> list[str]:
    problems = []
    override = "If that is intended, as in a model cut to a few layers, set check_text=false."
    if not loss < SANE_SHARE_OF_GUESSING * math.log(vocabulary):
        problems.append(
            f"Its loss on plain English is {loss:.1f} nats a token; guessing gives "
            f"{math.log(vocabulary):.1f}. It continues {probes[0].prompt.text!r} with "
            f"{probes[0].reply!r}. {override}"
        )
    for probe in probes:
        stuck = len(probe.continuation) >= 12 and len(set(probe.continuation)) <= 2
        if probe.name == "chat" and (stuck or not probe.reply.strip()):
            problems.append(f"On its own chat template it answers {probe.reply!r}. {override}")
    return problems


def _some(names: Any) -> str:
    listed = sorted(names)
    return ", ".join(listed[:6]) + (f" and {len(listed) - 6} more" if len(listed) > 6 else "")


def equal_weights(structure: Structure) -> list[list[str]]:
    """Group the tensors of equal values, of which no check can see one in another's place.

    Tied weights are one tensor, which counts once.
    """
    alike: dict[object, list[tuple[Tensor, list[str]]]] = defaultdict(list)
    seen = set()
    for name, tensor in _tensors(structure):
        if tensor.numel() and tensor.data_ptr() not in seen:
            seen.add(tensor.data_ptr())
            sample = tensor.flatten()[:: -(-tensor.numel() // _SAMPLED)].float().tolist()
            groups = alike[tensor.shape, tensor.dtype, *sample]
            if names := next((own for first, own in groups if torch.equal(first, tensor)), None):
                names.append(name)
            else:
                groups.append((tensor, [name]))
    return [names for groups in alike.values() for _, names in groups if len(names) > 1]


def _tensors(structure: Structure) -> Iterator[tuple[str, Tensor]]:
    """Yield what a checkpoint stores, and a stack of experts one by one."""
    for site, module in structure.modules.items():
        for leaf, tensor in module.state_dict().items():
            if "." in leaf or not tensor.is_floating_point():
                continue
            if site.endswith("experts") and tensor.ndim > 1:
                yield from ((f"{site}.{at}.{leaf}", own) for at, own in enumerate(tensor))
            else:
                yield f"{site}.{leaf}", tensor
