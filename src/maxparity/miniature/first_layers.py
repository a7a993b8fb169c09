"""Cuts a checkpoint to its first layers."""

import re
import shutil
from pathlib import Path

from maxparity.errors import InputError
from maxparity.miniature import shrinking
from maxparity.miniature.folders import stored_part, write_json
from maxparity.miniature.headers import SINGLE, Header, header_bytes, read_header
from maxparity.records.miniature import WHOLE, WholeModel
from maxparity.store.checkpoints.models import INDEX, read_object, require_readable
from maxparity.store.digests import digest_files

_STAND_IN = "miniature.tensors"  # under a suffix that no loader takes for the weights
_CHUNK_BYTES = 64 << 20


def shards_of(source: Path, count: int, whole: int) -> list[str]:
    """Name the files that hold the first `count` of `whole` layers."""
    if not (source / INDEX).exists() or (source / SINGLE).exists():
        return [SINGLE]
    holders = read_object(source / INDEX).get("weight_map", {})
    return sorted({holders[name] for name in shrinking.names_kept(holders, count, whole)})


def first_layers(
    source: Path, shards: list[str], count: int, store: Path, stand_in: Path | WholeModel | None
) -> Path:
    """`stand_in` is a miniature whose tensors stand for the later layers', or why there is none."""
    given = read_object(source / "config.json")
    for shard in (shard for shard in shards if not (source / shard).is_file()):
        raise InputError(
            f"{source} lacks {shard}, which holds weights of the first {count} layers."
        )
    require_readable(source, shards)

    def write(folder: Path) -> None:
        headers = {shard: read_header(source / shard) for shard in shards}
        listed = read_object(source / INDEX)["weight_map"] if (source / INDEX).exists() else {}
        names = [*listed, *(name for header, _ in headers.values() for name in header)]
        wanted = set(shrinking.names_kept(names, count, shrinking.count_layers(given)))
        _copy_tensors(folder / SINGLE, source, headers, wanted)
        if whole := stand_in:
            if isinstance(whole, Path):
                shutil.copyfile(whole / SINGLE, folder / _STAND_IN)
                own = {"tensors": _STAND_IN, "inactive_caps": []}
                whole = WholeModel.model_validate(read_object(whole / WHOLE) | own)
            write_json(folder, {WHOLE: whole.model_dump()})
        write_json(folder, {"config.json": shrinking.with_layers(given, count)})

    made_from = stand_in.name if isinstance(stand_in, Path) else repr(stand_in)
    return stored_part(source, [count, digest_files(source, shards), made_from], store, write)


def _copy_tensors(target: Path, source: Path, headers: dict[str, Header], kept: set[str]) -> None:
    """Copy bytes, since the safetensors library reads fp8 and fp4 only into PyTorch, and whole."""
    spans, tensors, offset = [], {}, 0
    entries = [(s, n, e) for s, (own, _) in headers.items() for n, e in own.items() if n in kept]
    # The widest types go first, which keeps each tensor aligned.
    for shard, name, entry in sorted(entries, key=lambda e: -_bits(e[2]["dtype"])):
        start, end = entry["data_offsets"]
        spans.append((source / shard, headers[shard][1] + start, end - start))
        tensors[name] = entry | {"data_offsets": [offset, offset := offset + end - start]}
    with target.open("wb") as output:
        output.write(header_bytes(tensors))
        for path, start, size in spans:
            with path.open("rb") as file:
                file.seek(start)
                for done in range(0, size, _CHUNK_BYTES):
                    output.write(file.read(min(_CHUNK_BYTES, size - done)))


def _bits(dtype: str) -> int:
    return int(next(iter(re.findall(r"\d+", dtype)), 8))
