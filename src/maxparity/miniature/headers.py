"""How a checkpoint stores its tensors, read from its headers with no weights fetched."""

import json
import re
import struct
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import httpx
from huggingface_hub import errors as hub_errors
from huggingface_hub import parse_safetensors_file_metadata

from maxparity.errors import InputError
from maxparity.store.checkpoints.models import INDEX, read_object, require_readable

SINGLE = "model.safetensors"
FILE = "stored_as.json"  # in a miniature's folder
_NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")

Header = tuple[dict[str, dict[str, Any]], int]  # the tensors, and where their bytes begin
StoredAs = dict[str, dict[str, Any]]  # a pattern of names -> its dtype and shape, if they are known


def pattern_of(name: str) -> str:
    return _NUMBER.sub("{}", name)


def numbers_of(name: str) -> list[str]:
    return _NUMBER.findall(name)


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        (size,) = struct.unpack("<Q", file.read(8))
        tensors = json.loads(file.read(size))
    tensors.pop("__metadata__", None)
    return tensors, 8 + size


def header_bytes(tensors: Mapping[str, Any]) -> bytes:
    text = json.dumps({"__metadata__": {"format": "pt"}, **tensors}).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text


def stored_as(
    folder: Path, hub: tuple[str, str] | None, keep: Callable[[Iterable[str]], list[str]]
) -> StoredAs:
    """Read one header for each pattern of the names that `keep` returns."""
    is_sharded = (folder / INDEX).exists() and not (folder / SINGLE).exists()
    headers = {} if is_sharded else {SINGLE: _header(folder, hub, SINGLE)}
    holders = dict.fromkeys(headers.get(SINGLE, ()), SINGLE)
    holders |= read_object(folder / INDEX).get("weight_map", {}) if is_sharded else {}
    firsts = {pattern_of(name): name for name in sorted(keep(holders), reverse=True)}
    for shard in {holders[name] for name in firsts.values()} - headers.keys():
        headers[shard] = _header(folder, hub, shard)
    return {pattern: headers[holders[name]].get(name, {}) for pattern, name in firsts.items()}


def _header(folder: Path, hub: tuple[str, str] | None, file: str) -> StoredAs:
    if (folder / file).is_file():
        require_readable(folder, [file])
        found = read_header(folder / file)[0]
        return {name: {key: own[key] for key in ("dtype", "shape")} for name, own in found.items()}
    if hub is None:
        return {}
    try:
        tensors = parse_safetensors_file_metadata(hub[0], file, revision=hub[1]).tensors
    except (httpx.HTTPError, OSError, hub_errors.SafetensorsParsingError) as error:
        if isinstance(error, hub_errors.EntryNotFoundError):
            return {}
        raise InputError(
            f"miniature: the header of {file} could not be fetched from {hub[0]}. Check the "
            "network, or give a folder that holds the model's config and tokenizer."
        ) from error
    return {name: {"dtype": own.dtype, "shape": own.shape} for name, own in tensors.items()}
