"""Finds a model on disk or on the Hub, and digests its files."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import date
from fnmatch import fnmatch
from glob import glob
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from maxparity.errors import InputError
from maxparity.records.plan import ModelFiles, Sizes
from maxparity.records.tasks import MODULES, task_for
from maxparity.store.checkpoints.sentence_files import POOLING_FILES, read_recipe
from maxparity.store.digests import digest_files
from maxparity.store.files import user_path

_SMALL = ["*.json", "*.txt", "*.model", "*.tiktoken", "*.jinja", "*.py"]
_ALL_WEIGHTS = ("*.safetensors",)
_WANTED = [*_ALL_WEIGHTS, *_SMALL]
# Subfolders hold other formats. The rest are macOS's own files, a second copy of the weights and
# training records.
UNWANTED = ["*/*", ".*", "consolidated*", "trainer_state.json", "*_results.json"]
# MAX loads the weights of every subfolder too, apart from these.
NESTED_WEIGHTS = "*/*.safetensors"
SKIPPED_BY_MAX = ["*consolidated*", "checkpoint-[0-9]*/*", "*/checkpoint-[0-9]*/*"]
INDEX = "model.safetensors.index.json"
MODELOPT = "hf_quant_config.json"  # where NVIDIA's checkpoints may state their quantisation
_LFS_POINTER = b"version https://git-lfs"
_DTYPES = {"F32": "float32", "BF16": "bfloat16", "F16": "float16"}

_may_download = ContextVar("may_download", default=True)
may_download = _may_download.get


class NotCachedError(InputError):
    """A model would have to be downloaded, and this is no time for that."""


@contextmanager
def no_downloads() -> Iterator[None]:
    token = _may_download.set(False)
    try:
        yield
    finally:
        _may_download.reset(token)


def resolve_model(key: str, name: str, revision: str = "main", trust: bool = False) -> ModelFiles:
    """Resolve the value of the config key `key`, downloading what is not cached."""
    return describe_model(key, name, *find_model(key, name, revision), trust)


def find_model(
    key: str, name: str, revision: str, weights: Sequence[str] = _ALL_WEIGHTS
) -> tuple[Path, str | None]:
    """Return the model's folder, and its commit if it is from the Hub, with those weights."""
    if (path := user_path(name)).is_dir():
        return path, None
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) or path.exists():
        raise InputError(
            f"{key}: '{name}' is not a folder. Give the folder that holds config.json, "
            "or a Hub id such as HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    path = _download(key, name, revision, [*weights, *_SMALL], UNWANTED)
    if weights == _ALL_WEIGHTS:  # as `max serve` would, given the Hub id
        _download(key, name, path.name, [NESTED_WEIGHTS], SKIPPED_BY_MAX)
    if (path / MODULES).exists() and not any(path.glob(POOLING_FILES)):
        _download(key, name, path.name, [POOLING_FILES], [])
    return path, path.name


def _download(key: str, name: str, revision: str, patterns: list[str], ignored: list[str]) -> Path:
    # Only planning needs the Hub's libraries, and another interpreter may lack them.
    from maxparity.store.checkpoints.hub import download  # noqa: PLC0415

    if folder := download(key, name, revision, patterns, ignored, is_offline=not may_download()):
        return folder
    raise NotCachedError(f"A real run first downloads {name}.")


def wanted_files(folder: Path) -> list[str]:
    return [file.name for file in folder.iterdir() if file.is_file() and _is_wanted(file.name)]


def other_weights(model: ModelFiles, subfolder: str) -> list[str]:
    """List the files that MAX may load from the model's folder and the reference does not."""
    home = model.path / subfolder
    patterns = ["**/*.safetensors", "**/*.gguf", *(_SMALL if subfolder else [])]
    found = (name for pattern in patterns for name in glob(pattern, root_dir=home, recursive=True))
    loaded = (name for name in found if not any(fnmatch(name, p) for p in SKIPPED_BY_MAX))
    return sorted({str(Path(subfolder, name)) for name in loaded} - model.files.keys())


def describe_model(key: str, name: str, path: Path, commit: str | None, trust: bool) -> ModelFiles:
    names = wanted_files(path)
    weights = [path / file for file in names if file.endswith(".safetensors")]
    if "config.json" not in names or not weights:
        raise InputError(
            f"{key}: '{name}' needs a config.json and *.safetensors weights. "
            "Write them with transformers' save_pretrained, or name another model."
        )
    names += [str(file.relative_to(path)) for file in path.glob(POOLING_FILES)]
    _require_whole(path, names)
    read_recipe(path)
    config = _text_config(path / "config.json")
    stored, parameters = _read_headers(weights)
    quantised = scheme_of(path)
    windowed = config.get("use_sliding_window", True)
    return ModelFiles(
        name=name if commit else path.resolve().name,
        commit=commit,
        path=path,
        files=digest_files(path, names),
        stored_dtype="float32" if quantised else stored,
        own_dtype=config.get("dtype") or config.get("torch_dtype") or stored,
        max_positions=config.get("max_position_embeddings") or config.get("n_positions"),
        sliding_window=config.get("sliding_window") if windowed else None,
        trust_remote_code=trust,
        quantization_config=quantised,
        task=task_for(config | dict.fromkeys(names)),
        day=date.today().isoformat() if _prints_the_date(path, names) else None,
        sizes=_sizes(config, sum(file.stat().st_size for file in weights), parameters),
    )


def _sizes(config: dict[str, Any], weight_bytes: int, parameters: int) -> Sizes:
    def first(*names: str) -> int:
        return next((config[name] for name in names if isinstance(config.get(name), int)), 0)

    hidden = first("hidden_size", "n_embd", "d_model")
    return Sizes(
        weight_bytes=weight_bytes,
        parameters=parameters,
        layers=first("num_hidden_layers", "n_layer", "num_layers"),
        hidden=hidden,
        intermediate=first("intermediate_size", "n_inner") or 4 * hidden,
        vocabulary=first("vocab_size"),
        kv_heads=first("num_key_value_heads", "num_attention_heads", "n_head"),
    )


def scheme_of(folder: Path) -> dict[str, Any] | None:
    if stated := _text_config(folder / "config.json").get("quantization_config"):
        return dict(stated)
    if not (path := folder / MODELOPT).is_file():
        return None
    return {"quant_method": "modelopt", **read_object(path).get("quantization", {})}


def _prints_the_date(folder: Path, names: list[str]) -> bool:
    templates = (n for n in names if n.startswith(("chat_template", "tokenizer_config")))
    return any(b"strftime_now" in (folder / name).read_bytes() for name in templates)


def _is_wanted(name: str) -> bool:
    return any(fnmatch(name, p) for p in _WANTED) and not any(fnmatch(name, p) for p in UNWANTED)


def read_object(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is not a JSON object in UTF-8 ({error}). Correct it.") from None


def _text_config(path: Path) -> dict[str, Any]:
    config = read_object(path)
    return {**config, **(config.get("text_config") or {})}


def generation_config(model: ModelFiles) -> dict[str, Any]:
    path = model.path / "generation_config.json"
    return read_object(path) if path.exists() else {}


def has_code_elsewhere(model: ModelFiles) -> bool:
    """An `auto_map` names a class of another repository as `owner/name--module.Class`."""
    configs = (model.path / name for name in model.files if name.endswith("config.json"))
    return model.trust_remote_code and any(
        "--" in str(read_object(path).get("auto_map")) for path in configs
    )


def has_experts(model: ModelFiles) -> bool:
    config = _text_config(model.path / "config.json")
    return any(key.endswith("experts") and value for key, value in config.items())


def require_readable(folder: Path, names: list[str]) -> None:
    for path in (folder / name for name in names):
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise InputError(f"{path} is a git-lfs pointer. Run `git lfs pull` in its folder.")
    _read_headers([folder / name for name in names if name.endswith(".safetensors")])


def _require_whole(folder: Path, names: list[str]) -> None:
    require_readable(folder, names)
    # Beside a single file, an index is left over, and nothing reads it.
    if INDEX in names and "model.safetensors" not in names:
        shards = read_object(folder / INDEX).get("weight_map", {}).values()
        if missing := sorted({name for name in shards if not (folder / name).is_file()}):
            raise InputError(
                f"{folder} lacks {len(missing)} of the files that its {INDEX} lists, such as "
                f"{missing[0]}. Download or copy the checkpoint again."
            )


def _read_headers(weights: list[Path]) -> tuple[str, int]:
    """Return the narrowest dtype that holds every weight exactly, and how many values there are."""
    found: set[str] = set()
    values = 0
    for path in weights:
        try:
            with safe_open(path, "numpy") as file:
                for tensor in map(file.get_slice, list(file.keys())):
                    found.add(tensor.get_dtype())
                    values += math.prod(tensor.get_shape())
        except SafetensorError as error:
            raise InputError(f"{path} is damaged ({error}). Download or save it again.") from None
    floats = [_DTYPES[name] for name in found if name in _DTYPES]
    return floats[0] if len(floats) == 1 else "float32", values
