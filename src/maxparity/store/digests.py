"""SHA-256 of values and files. A file is read again only when its stat changes."""

import hashlib
import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from maxparity.store.files import cache_folder, write_atomically

# A file changed twice within one tick of the clock keeps its stat, so young ones are not cached.
_SETTLE_NS = 2_000_000_000


def digest_value(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_files(root: Path, names: Iterable[str], moves_to: Path | None = None) -> dict[str, str]:
    """Digest the named files under `root`, through a cache in the user's cache folder.

    If `root` is about to be renamed, the digests are cached for where it `moves_to`.
    """
    cache = cache_folder() / "digests" / f"{digest_value(str(moves_to or root))[:32]}.json"
    try:
        known = {name: [old, own] for name, (old, own) in json.loads(cache.read_text()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        known = {}
    digests, settled = {}, {}
    for name in sorted(names):
        stat = os.stat(os.path.join(root, name))
        stamp = f"{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"
        old_stamp, digest = known.get(name, ("", ""))
        is_settled = time.time_ns() - stat.st_ctime_ns > _SETTLE_NS
        digests[name] = digest if old_stamp == stamp else digest_file(root / name)
        if is_settled:
            settled[name] = [stamp, digests[name]]
    if any(known.get(name) != entry for name, entry in settled.items()):
        with suppress(OSError):  # a read-only home costs time, not correctness
            cache.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(cache, json.dumps({**known, **settled}).encode())
    return digests
