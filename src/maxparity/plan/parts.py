"""Makes a checkpoint that stands for a large one: its first layers, or a seeded miniature."""

from pathlib import Path

from maxparity.errors import InputError
from maxparity.plan import shrinking
from maxparity.plan.config import Config, user_path
from maxparity.plan.miniature import make_miniature
from maxparity.plan.models import (
    INDEX,
    describe_model,
    find_model,
    read_object,
    require_readable,
    resolve_model,
)
from maxparity.plan.part_folders import kept, names_kept, write_json
from maxparity.plan.tensor_files import copy_tensors, read_header
from maxparity.records.plan import Goal, ModelFiles
from maxparity.store.digests import digest_files


def resolve_part(key: str, name: str, revision: str, config: Config, goal: Goal) -> ModelFiles:
    """Resolve the model, or the part of it that `miniature` or `layers` asks for."""
    if not (config.miniature or config.layers):
        return resolve_model(key, name, revision, config.trust_remote_code)
    source, commit = find_model(key, name, revision, weights=[])
    if not (source / "config.json").is_file():
        raise InputError(f"{key}: '{name}' has no config.json. Name the model's own folder.")
    given = read_object(source / "config.json")
    whole = shrinking.count_layers(given)
    if config.miniature:
        hub = (name, commit) if commit else None
        # A quantised site's noise would hide what a key does.
        folder, part = make_miniature(source, hub, config, is_plain=goal == "config_sweep")
    elif (count := config.layers or 0) < whole:
        shards = _shards(source, count, whole)
        find_model(key, name, commit or revision, weights=shards)
        folder = _first_layers(source, given, shards, count, user_path(config.store))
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


def _shards(source: Path, count: int, whole: int) -> list[str]:
    if not (source / INDEX).exists() or (source / "model.safetensors").exists():
        return ["model.safetensors"]
    holders = read_object(source / INDEX).get("weight_map", {})
    return sorted({holders[name] for name in names_kept(holders, count, whole)})


def _first_layers(
    source: Path, given: shrinking.Settings, shards: list[str], count: int, store: Path
) -> Path:
    for shard in (shard for shard in shards if not (source / shard).is_file()):
        raise InputError(
            f"{source} lacks {shard}, which holds weights of the first {count} layers."
        )
    require_readable(source, shards)

    def write(folder: Path) -> None:
        headers = {shard: read_header(source / shard) for shard in shards}
        listed = read_object(source / INDEX)["weight_map"] if (source / INDEX).exists() else {}
        names = [*listed, *(name for header, _ in headers.values() for name in header)]
        wanted = set(names_kept(names, count, shrinking.count_layers(given)))
        copy_tensors(folder / "model.safetensors", source, headers, wanted)
        write_json(folder, {"config.json": shrinking.with_layers(given, count)})

    return kept(source, [count, digest_files(source, shards)], store, write)
