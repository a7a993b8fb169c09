"""The container of audit.zip: writing it, and reading one that came from anyone."""

import hashlib
import io
import json
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from maxparity.errors import InputError, MaxparityError
from maxparity.records.base import FORMAT
from maxparity.store.digests import digest_value

INDEX = "audit.json"
MOST_UNPACKED = 256 << 20
MOST_FILES = 10_000
_SEAL = b"maxparity sha256 "
_END_RECORD = 22  # bytes of a zip's last record, less its comment


class BundleError(MaxparityError):
    """The bundle is not as maxparity wrote it."""


def pack(files: Mapping[str, bytes], omitted: list[str]) -> bytes:
    """The index holds each file's digest and its own. The zip's comment seals the bytes around."""
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    index = {"format": FORMAT, "files": digests, "omitted": omitted}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(INDEX, _index_text(index))
        for name, data in files.items():
            archive.writestr(name, data, zipfile.ZIP_STORED if name.endswith(".parquet") else None)
        archive.comment = _SEAL + b"0" * 64
    body = buffer.getvalue()[:-64]
    return body + hashlib.sha256(body).hexdigest().encode()


def unpack(path: Path) -> tuple[dict[str, bytes], list[str]]:
    """Return the files, each checked, and the names left out for size. Nothing is written."""
    if not path.is_file():
        raise InputError(f"There is no file at {path}. Give the path of an audit.zip.")
    if path.stat().st_size > MOST_UNPACKED:
        raise BundleError(f"{path} is larger than {MOST_UNPACKED >> 20} MiB.")
    data = path.read_bytes()
    try:
        files = _read_members(data)
        text = files.pop(INDEX)
        index = json.loads(text)
        if index["format"] > FORMAT:
            raise InputError(f"{path} has format {index['format']}. Upgrade maxparity.")
        if _index_text({k: v for k, v in index.items() if k != "digest"}).encode() != text:
            raise BundleError(f"{INDEX} differs from its own digest.")
        for name in sorted(files.keys() | index["files"].keys()):
            if name not in files or name not in index["files"]:
                raise BundleError(
                    f"{name!r} is {'not in the index' if name in files else 'missing'}."
                )
            if hashlib.sha256(files[name]).hexdigest() != index["files"][name]:
                raise BundleError(f"{name!r} differs from its digest.")
        omitted = list(map(str, index["omitted"]))
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        OSError,
        RuntimeError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:
        raise BundleError(f"{path} is not a whole audit bundle ({type(error).__name__}).") from None
    # A zip that a mail or a file manager packed again has no comment, and then the digests decide.
    is_repacked = data[-_END_RECORD:][:4] == b"PK\x05\x06" and data[-2:] == b"\0\0"
    if not is_repacked and hashlib.sha256(data[:-64]).hexdigest().encode() != data[-64:]:
        raise BundleError(f"{path} differs from its seal.")
    return files, omitted


def _index_text(index: dict[str, object]) -> str:
    return json.dumps({**index, "digest": digest_value(index)}, indent=1)


def _read_members(data: bytes) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        if len(members) > MOST_FILES or sum(m.file_size for m in members) > MOST_UNPACKED:
            raise BundleError(
                f"It would unpack past {MOST_UNPACKED >> 20} MiB or {MOST_FILES} files."
            )
        for member in members:
            name = member.orig_filename
            is_link = member.external_attr >> 28 == 0o12
            if is_link or re.search(r"^/|^\w:|\\|\0|(^|/)\.\.(/|$)", name):
                raise BundleError(f"The path {name!r} would leave the folder.")
            if name in files or member.compress_type not in (
                zipfile.ZIP_STORED,
                zipfile.ZIP_DEFLATED,
            ):
                raise BundleError(f"{name!r} is there twice, or is packed in an unknown way.")
            if not member.is_dir():
                with archive.open(member) as file:
                    files[name] = file.read(member.file_size + 1)
    return files


def extract(files: Mapping[str, bytes], folder: str, target: Path) -> Path:
    """Write the files of one folder of a bundle that `unpack` returned."""
    for name in (name for name in files if name.startswith(f"{folder}/")):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_bytes(files[name])
    return target / folder
