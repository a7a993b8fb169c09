"""Makes a checkpoint that stands for a large one: its first layers, or a seeded miniature."""

import json
import os
import re
import shutil
import subprocess
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from maxparity.errors import InputError
from maxparity.plan import seeding, shrinking, vocabulary
from maxparity.plan.config import Config, user_path
from maxparity.plan.environment import resolve_environment
from maxparity.plan.models import (
    INDEX,
    NotCachedError,
    describe_model,
    find_model,
    may_download,
    read_object,
    require_readable,
    resolve_model,
    wanted_files,
)
from maxparity.plan.tensor_files import copy_tensors, read_header
from maxparity.records.plan import ModelFiles
from maxparity.store.digests import digest_file, digest_files, digest_value
from maxparity.store.layout import PARTS

_NUMBERED = re.compile(r"(.*?\.)(\d+)\.")


def resolve_part(key: str, name: str, revision: str, config: Config) -> ModelFiles:
    """Resolve the model, or the part of it that `miniature` or `layers` asks for."""
    if not (config.miniature or config.layers):
        return resolve_model(key, name, revision, config.trust_remote_code)
    source, commit = find_model(key, name, revision, weights=[])
    if not (source / "config.json").is_file():
        raise InputError(f"{key}: '{name}' has no config.json. Name the model's own folder.")
    given = read_object(source / "config.json")
    whole = shrinking.count_layers(given)
    if config.miniature:
        folder, part = _miniature(source, given, config), "a seeded miniature of the model"
        part += ", without its quantisation" * ("quantization_config" in given)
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


def _miniature(source: Path, given: shrinking.Settings, config: Config) -> Path:
    environment = resolve_environment("reference_python", config.reference_python, "torch")
    devices = (config.devices or "").count(",") + 1

    def run(action: str, folder: Path) -> str:
        words = [environment.python, "-P", seeding.__file__, action, folder]
        command = list(map(str, [*words, config.trust_remote_code]))
        # Importing MAX sets PYTHONEXECUTABLE outside os.environ, and a child must not inherit it.
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ, check=False)
        if done.returncode:
            problem = "".join(done.stderr.strip().splitlines()[-1:])[:300]
            remedy = "Set layers=N instead, or 'reference_python' to a newer transformers."
            if "trust_remote_code" in done.stderr:
                remedy = "If you have read that code and trust it, set trust_remote_code=true."
            raise InputError(f"miniature: transformers cannot build one. {problem}\n{remedy}")
        return done.stdout

    def write(folder: Path) -> None:
        resolved = json.loads(run("resolve", folder).splitlines()[-1])
        small = shrinking.miniature_of(given, resolved, devices)
        files = vocabulary.with_small_vocabulary(source, small, resolved, devices)
        _write_json(folder, files)
        run("seed", folder)
        _copy_small_files(source, folder)  # transformers has written its own versions of some
        _write_json(folder, files)

    code = [digest_file(Path(str(module.__file__))) for module in (seeding, shrinking, vocabulary)]
    return _kept(source, [devices, environment.versions, code], user_path(config.store), write)


def _shards(source: Path, count: int, whole: int) -> list[str]:
    if not (source / INDEX).exists() or (source / "model.safetensors").exists():
        return ["model.safetensors"]
    holders = read_object(source / INDEX).get("weight_map", {})
    return sorted({holders[name] for name in _names_kept(holders, count, whole)})


def _names_kept(names: Iterable[str], count: int, whole: int) -> list[str]:
    """Leave out the later layers of the text backbone, and any that predict further tokens."""
    numbered = {name: _NUMBERED.match(name) for name in names}
    stacks: dict[str, int] = defaultdict(int)
    for found in filter(None, numbered.values()):
        stacks[found[1]] = max(stacks[found[1]], int(found[2]) + 1)
    cut = {s for s, size in stacks.items() if size >= whole and not shrinking.TOWERS.search(s)}
    return [
        name for name, at in numbered.items() if not (at and at[1] in cut and int(at[2]) >= count)
    ]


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
        kept = set(_names_kept(names, count, shrinking.count_layers(given)))
        copy_tensors(folder / "model.safetensors", source, headers, kept)
        _write_json(folder, {"config.json": shrinking.with_layers(given, count)})

    return _kept(source, [count, digest_files(source, shards)], store, write)


def _kept(source: Path, recipe: object, store: Path, write: Callable[[Path], None]) -> Path:
    """Make the part once, in a folder of the store that is named by what it is made from."""
    made_from = [recipe, digest_files(source, _small_files(source))]
    folder = store / PARTS / digest_value(made_from)[:32]
    if not folder.exists():
        if not may_download():
            raise NotCachedError("A real run first makes that part of the model.")
        (draft := folder.with_name(f".{folder.name}.{uuid.uuid4().hex}.draft")).mkdir(parents=True)
        try:
            _copy_small_files(source, draft)
            write(draft)
            if not folder.exists():  # another run may have been quicker
                draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder


def _small_files(source: Path) -> list[str]:
    return [name for name in wanted_files(source) if ".safetensors" not in name]


def _copy_small_files(source: Path, folder: Path) -> None:
    for name in _small_files(source):
        shutil.copyfile(source / name, folder / name)


def _write_json(folder: Path, files: dict[str, shrinking.Settings]) -> None:
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=1), encoding="utf-8")
