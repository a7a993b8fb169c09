"""Copies chosen tensors out of safetensors files."""

import json
import re
import struct
from pathlib import Path
from typing import Any

_CHUNK_BYTES = 64 << 20

Header = tuple[dict[str, dict[str, Any]], int]  # the tensors, and where their bytes begin


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        (size,) = struct.unpack("<Q", file.read(8))
        tensors = json.loads(file.read(size))
    tensors.pop("__metadata__", None)
    return tensors, 8 + size


def copy_tensors(target: Path, source: Path, headers: dict[str, Header], kept: set[str]) -> None:
    """Copy bytes, since the safetensors library reads fp8 and fp4 only into PyTorch, and whole."""
    spans, tensors, offset = [], {"__metadata__": dict[str, object](format="pt")}, 0
    entries = [(s, n, e) for s, (own, _) in headers.items() for n, e in own.items() if n in kept]
    # The widest types go first, which keeps each tensor aligned.
    for shard, name, entry in sorted(entries, key=lambda e: -_bits(e[2]["dtype"])):
        start, end = entry["data_offsets"]
        spans.append((source / shard, headers[shard][1] + start, end - start))
        tensors[name] = entry | {"data_offsets": [offset, offset := offset + end - start]}
    text = json.dumps(tensors).encode()
    text += b" " * (-len(text) % 8)
    with target.open("wb") as output:
        output.write(struct.pack("<Q", len(text)) + text)
        for path, start, size in spans:
            with path.open("rb") as file:
                file.seek(start)
                for done in range(0, size, _CHUNK_BYTES):
                    output.write(file.read(min(_CHUNK_BYTES, size - done)))


def _bits(dtype: str) -> int:
    return int(next(iter(re.findall(r"\d+", dtype)), 8))
