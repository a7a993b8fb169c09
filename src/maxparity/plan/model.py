"""Resolves a model, or the part that stands for it: its first layers, or a seeded miniature."""

from pathlib import Path

from maxparity.errors import InputError
from maxparity.miniature.first_layers import first_layers, shards_of
from maxparity.miniature.make import MiniatureOptions, make_miniature
from maxparity.miniature.shrinking import count_layers
from maxparity.plan.host.environment import resolve_environment
from maxparity.plan.settings.config import Config
from maxparity.records.miniature import WholeModel
from maxparity.records.plan import GoalName, ModelFiles
from maxparity.store.checkpoints.models import (
    NotCachedError,
    describe_model,
    find_model,
    read_object,
    resolve_model,
)
from maxparity.store.files import user_path


def resolve_part(key: str, name: str, revision: str, config: Config, goal: GoalName) -> ModelFiles:
    """Resolve the model, or the part of it that `miniature` or `layers` asks for."""
    if not (config.miniature or config.layers):
        return resolve_model(key, name, revision, config.trust_remote_code)
    source, commit = find_model(key, name, revision, weights=[])
    if not (source / "config.json").is_file():
        raise InputError(f"{key}: '{name}' has no config.json. Name the model's own folder.")
    whole = count_layers(read_object(source / "config.json"))
    hub = (name, commit) if commit else None
    if config.miniature:
        # In a sweep, a quantised site's noise would hide what a key does.
        folder, part = _miniature(source, hub, config, is_plain=goal == "config_sweep")
    elif (count := config.layers or 0) < whole:
        shards = shards_of(source, count, whole)
        find_model(key, name, commit or revision, weights=shards)
        stand_in = _stand_in(source, hub, config) if config.candidate_backend == "max" else None
        folder = first_layers(source, shards, count, user_path(config.store), stand_in)
        part = f"the first {count} of the model's {whole} layers"
    else:
        raise InputError(
            f"layers is {count}, and the config of '{name}' names {whole} layers. Give fewer, or "
            "remove it to check the whole model."
        )
    found = describe_model(key, name, folder, commit, config.trust_remote_code)
    return found.model_copy(
        update={"name": name if commit else source.resolve().name, "part": part}
    )


def _stand_in(source: Path, hub: tuple[str, str] | None, config: Config) -> Path | WholeModel:
    """The adapter is checked on a miniature's tensors, as those of every layer would not fit."""
    try:
        return _miniature(source, hub, config, is_plain=False)[0]
    except NotCachedError:
        raise
    except InputError as error:
        return WholeModel(problem=str(error).partition("\n")[0])


def _miniature(
    source: Path, hub: tuple[str, str] | None, config: Config, is_plain: bool
) -> tuple[Path, str]:
    options = MiniatureOptions(
        environment=resolve_environment("reference_python", config.reference_python, "torch"),
        trust_remote_code=config.trust_remote_code,
        devices=(config.devices or "").count(",") + 1,
        is_plain=is_plain,
    )
    return make_miniature(source, hub, user_path(config.store), options)
