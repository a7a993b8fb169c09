"""Makes a checkpoint that stands for a large one: its first layers, or a seeded miniature."""

import shutil
from pathlib import Path

from maxparity.errors import InputError
from maxparity.miniature import shrinking
from maxparity.miniature.folders import kept, names_kept, write_json
from maxparity.miniature.make import make_miniature
from maxparity.plan.settings.config import Config, user_path
from maxparity.records.miniature import WHOLE, Whole
from maxparity.records.plan import Goal, ModelFiles
from maxparity.store.checkpoints.headers import SINGLE
from maxparity.store.checkpoints.models import (
    INDEX,
    NotCachedError,
    describe_model,
    find_model,
    read_object,
    require_readable,
    resolve_model,
)
from maxparity.store.checkpoints.tensor_files import copy_tensors, read_header
from maxparity.store.digests import digest_files

_STAND_IN = "miniature.tensors"  # under a suffix that no loader takes for the weights


def resolve_part(key: str, name: str, revision: str, config: Config, goal: Goal) -> ModelFiles:
    """Resolve the model, or the part of it that `miniature` or `layers` asks for."""
    if not (config.miniature or config.layers):
        return resolve_model(key, name, revision, config.trust_remote_code)
    source, commit = find_model(key, name, revision, weights=[])
    if not (source / "config.json").is_file():
        raise InputError(f"{key}: '{name}' has no config.json. Name the model's own folder.")
    given = read_object(source / "config.json")
    whole = shrinking.count_layers(given)
    hub = (name, commit) if commit else None
    if config.miniature:
        # A quantised site's noise would hide what a key does.
        folder, part = make_miniature(source, hub, config, is_plain=goal == "config_sweep")
    elif (count := config.layers or 0) < whole:
        shards = _shards(source, count, whole)
        find_model(key, name, commit or revision, weights=shards)
        stand_in = _stand_in(source, hub, config) if config.candidate_backend == "max" else None
        folder = _first_layers(source, given, shards, count, user_path(config.store), stand_in)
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


def _stand_in(source: Path, hub: tuple[str, str] | None, config: Config) -> Path | Whole:
    """The adapter is checked on a miniature's tensors, as those of every layer would not fit."""
    try:
        return make_miniature(source, hub, config, is_plain=False)[0]
    except NotCachedError:
        raise
    except InputError as error:
        return Whole(problem=str(error).partition("\n")[0])


def _shards(source: Path, count: int, whole: int) -> list[str]:
    if not (source / INDEX).exists() or (source / "model.safetensors").exists():
        return ["model.safetensors"]
    holders = read_object(source / INDEX).get("weight_map", {})
    return sorted({holders[name] for name in names_kept(holders, count, whole)})


def _first_layers(
    source: Path,
    given: shrinking.Settings,
    shards: list[str],
    count: int,
    store: Path,
    stand_in: Path | Whole | None,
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
        if whole := stand_in:
            if isinstance(whole, Path):
                shutil.copyfile(whole / SINGLE, folder / _STAND_IN)
                own = {"tensors": _STAND_IN, "asleep": []}
                whole = Whole.model_validate(read_object(whole / WHOLE) | own)
            write_json(folder, {WHOLE: whole.model_dump()})
        write_json(folder, {"config.json": shrinking.with_layers(given, count)})

    made_from = stand_in.name if isinstance(stand_in, Path) else repr(stand_in)
    return kept(source, [count, digest_files(source, shards), made_from], store, write)
