"""Gives other values to the config's keys that an edit reads, spells out or may rest on."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from maxparity.diagnose.edits.watching.scopes import ALIKE, SMALL, is_number, likeness
from maxparity.miniature import perturbations
from maxparity.miniature.shrinking import Settings
from maxparity.records.evidence.edits import Mend
from maxparity.records.plan import ModelFiles
from maxparity.store.checkpoints.models import read_object


def moved_config(
    model: ModelFiles, mend: Mend, tokens: int, folder: Path
) -> tuple[Settings, list[str]]:
    """Keys that had one value get different ones, so that reading the wrong one shows."""
    from maxparity.reference.load.model import weight_shapes  # noqa: PLC0415

    config = given = read_object(model.path / "config.json")
    shapes, keys, taken = weight_shapes(model), [], []
    for path, value in _keys_of(mend, given):
        for other in perturbations.other_values(path, value, tokens):
            changed = perturbations.with_value(config, path, other, given)
            if other not in taken and weight_shapes(with_config(model, changed, folder)) == shapes:
                config = changed
                keys.append(".".join(path))
                taken += [] if isinstance(other, bool) else [other]
                break
    return config, keys


def _keys_of(mend: Mend, config: Settings) -> Iterator[tuple[tuple[str, ...], Any]]:
    for path, value in perturbations.leaves(config):
        is_named = any(likeness(name, path[-1]) >= ALIKE for name in mend.names)
        is_same = is_number(value) and any(
            math.isclose(value, x, rel_tol=1e-6) for x in mend.numbers
        )
        is_plain = isinstance(value, bool | str) and is_named
        beneath = (x for name, x in mend.rests_on.items() if likeness(name, path[-1]) >= ALIKE)
        if (
            is_plain
            or value in beneath
            or (is_same and (is_named or abs(value) not in range(SMALL + 1)))
        ):
            yield path, value


def with_config(model: ModelFiles, config: Settings, folder: Path) -> ModelFiles:
    for name in (name for name in model.files if name != "config.json"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if not (folder / name).exists():
            (folder / name).symlink_to(model.path / name)
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    return model.model_copy(update={"path": folder, "files": dict.fromkeys(model.files, "")})
