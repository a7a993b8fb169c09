"""Makes a miniature for each key of a config, changed until the reference shows it clearly."""

import json
import logging
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import PretrainedConfig

from maxparity.compare.measure.metrics import relative_error
from maxparity.errors import raise_if_out_of_memory
from maxparity.miniature import perturbations, seeding, shrinking
from maxparity.miniature.perturbations import KeyPath
from maxparity.miniature.shrinking import Settings
from maxparity.patching import Patches
from maxparity.records.plan import ModelFiles, Reference
from maxparity.records.tasks import TASKS
from maxparity.reference.load.hooks import to_numpy
from maxparity.reference.load.model import Model, load, load_config, logits_of, weight_shapes
from maxparity.store.checkpoints.models import read_object
from maxparity.store.dumps.tensors import Array
from maxparity.sweep.records import SweptKey, Variant

CLEARLY = 100  # limits by which a key must move the reference's logits
_CPU = torch.device("cpu")
_log = logging.getLogger(__name__)


class VariantMaker:
    def __init__(self, reference: Reference, home: Path, ids: list[int]) -> None:
        self._reference, self._ids = reference, ids
        self._folders = (home / str(number) for number in count())
        self._given = shrinking.with_few_tokens(read_object(reference.model.path / "config.json"))
        self._shapes: dict[str, Any] = {}
        self.first = self._write("", self._given)
        self._shapes = weight_shapes(self.first.model)
        model = load(self.first.model, reference.attention, "float32")
        self._logits = self._run(model)
        config = load_config(self.first.model)
        self._completed = json.loads(config.to_json_string(use_diff=False))
        with _missed_keys(config) as self._missed:
            seeding.outline(config, reference.model.trust_remote_code)
        with _missed_keys(model.config) as missed:
            self._run(model)
        self._missed |= missed

    def each(self, limit: float) -> Iterator[Variant | SweptKey]:
        """Yield each key's variant, or its result if no value moves the reference enough."""
        general = set(PretrainedConfig().to_dict()) - {"tie_word_embeddings"}  # not the model's
        for path, value in perturbations.keys_of(
            self._given, self._completed, self._missed
        ).items():
            if general.intersection(path):
                continue
            _log.info("Changing %s", ".".join(path))
            yield self._variant_of(path, value, CLEARLY * limit)

    def _variant_of(self, path: KeyPath, value: Any, least_effect: float) -> Variant | SweptKey:
        key, tried = ".".join(path), []
        for other in perturbations.other_values(path, value, len(self._ids)):
            try:
                variant = self._write(
                    key, perturbations.with_value(self._given, path, other, self._completed)
                )
                logits = self._run(load(variant.model, self._reference.attention, "float32"))
            except OSError:
                raise
            except Exception as error:  # a model may raise anything at a value that it cannot take
                raise_if_out_of_memory()
                _log.info("The reference does not take %s for %s: %r", other, key, error)
                continue
            effect = relative_error(*_equally_wide(logits, self._logits))
            if np.isfinite(effect).all():
                if effect.max() >= least_effect:
                    found = {"effect": effect.tolist(), "least_effect": least_effect}
                    change = f"{_short(value)} to {_short(other)}"
                    return variant.model_copy(update=found | {"change": change})
                tried.append(_short(other))
            shutil.rmtree(variant.folder)
        detail = f"The reference hardly changes, or not at all, with {' or '.join(tried)}."
        none_taken = "No other value was found that the reference takes."
        return SweptKey(key=key, result="no_effect", detail=detail if tried else none_taken)

    def _write(self, key: str, config: Settings) -> Variant:
        """Tensors that keep their shape keep their values, so that only the key changes."""
        source, folder = self._reference.model, next(self._folders)
        # transformers keeps a copy of a model's own code for each name of a folder.
        (path := folder / "miniature").mkdir(parents=True)
        model = source.model_copy(update={"path": path})
        small = [n for n in source.files if ".safetensors" not in n and n != "config.json"]
        for name in small:
            (path / name).symlink_to(source.path / name)
        (path / "config.json").write_text(json.dumps(config), encoding="utf-8")
        if is_same := weight_shapes(model) == self._shapes:
            weights = self.first.folder / "weights"
        else:
            seeding.seed(weights := folder / "weights", *_seeded_from(model), like=source.path)
        for file in weights.glob("*.safetensors*"):
            (path / file.name).symlink_to(file)
        text = shrinking.text_part(config)
        changes = {
            "files": dict.fromkeys((file.name for file in path.iterdir()), ""),
            "max_positions": text.get("max_position_embeddings") or text.get("n_positions"),
        }
        model = model.model_copy(update=changes)
        return Variant(key=key, folder=folder, model=model, has_same_weights=is_same)

    def _run(self, model: Model) -> Array:
        return to_numpy(logits_of(model, self._ids, _CPU, TASKS[self._reference.model.task]))


@contextmanager
def _missed_keys(config: Any) -> Iterator[dict[KeyPath, Any]]:
    """Collect the keys that a model looks for in its config in vain.

    Each has the default that is taken for it, or None where that is not seen.
    """
    missed: dict[KeyPath, Any] = {}
    text = config.get_text_config()
    home = () if text is config else ("text_config",)
    own = type(text).__module__.rpartition(".")[0]

    def note(path: KeyPath, default: Any = None) -> None:
        caller = sys._getframe(2).f_globals.get("__name__", "")
        is_model = caller.startswith(f"{own}.") or caller.endswith(".modeling_rope_utils")
        if is_model and not path[-1].startswith("_"):
            missed.setdefault(path, default)

    def missing(_: Any, key: str) -> Any:
        note((*home, key))
        raise AttributeError(key)

    def watched(values: dict[str, Any], path: KeyPath) -> dict[str, Any]:
        class Watched(dict[str, Any]):
            def get(self, key: str, default: Any = None) -> Any:
                if key not in self:
                    note((*path, key), default)
                return super().get(key, default)

        return Watched(
            {k: watched(v, (*path, k)) if isinstance(v, dict) else v for k, v in values.items()}
        )

    nested = {k: watched(v, (*home, k)) for k, v in vars(text).items() if isinstance(v, dict)}
    with Patches() as patches:
        patches.update(vars(text), nested)
        if not hasattr(type(text), "__getattr__"):
            type(text).__getattr__ = missing
            patches.callback(delattr, type(text), "__getattr__")
        yield missed


def _equally_wide(*tables: Array) -> list[Array]:
    width = max(table.shape[1] for table in tables)
    return [np.pad(table, [(0, 0), (0, width - table.shape[1])]) for table in tables]


def _seeded_from(model: ModelFiles) -> tuple[Any, bool]:
    return load_config(model), model.trust_remote_code


def _short(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 80 else f"{text[:76]} ..."
