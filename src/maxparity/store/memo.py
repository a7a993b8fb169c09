"""Results of the last run in a folder, each under a digest of all that it follows from."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load, save

from maxparity.store.digests import digest_value, write_atomically
from maxparity.store.dumps.tensors import Array

Arrays = dict[str, Array]
_DIGEST_BYTES = 32


class Memo:
    def __init__(self, earlier: Arrays, basis: object) -> None:
        """`basis` is what every result follows from."""
        self._basis, self._earlier = digest_value(basis), dict[str, Arrays]()
        self.used: Arrays = {}
        self.hits = 0
        for name, array in earlier.items():
            digest, _, field = name.partition("/")
            self._earlier.setdefault(digest, {})[field] = array

    def get(self, key: object) -> Arrays | None:
        if found := self._earlier.get(self._digest(key)):
            self.hits += 1
            self.put(key, found)
        return found

    def put(self, key: object, arrays: Arrays) -> None:
        digest = self._digest(key)
        self.used |= {f"{digest}/{field}": array.copy() for field, array in arrays.items()}

    def _digest(self, key: object) -> str:
        return digest_value([self._basis, key])


@contextmanager
def memo_in(file: Path, basis: object, is_fresh: bool, keeps_all: bool = False) -> Iterator[Memo]:
    """Without `keeps_all`, the file is left with what this run has used, so it does not grow."""
    earlier = {} if is_fresh else _read(file)
    yield (memo := Memo(earlier, basis))
    with suppress(OSError, SafetensorError):  # it only saves time
        file.parent.mkdir(parents=True, exist_ok=True)
        data = save(earlier | memo.used if keeps_all else memo.used)
        write_atomically(file, data + hashlib.sha256(data).digest())


def _read(file: Path) -> Arrays:
    """The file ends in the digest of the rest. A damaged one holds nothing."""
    with suppress(OSError):
        whole = file.read_bytes()
        data, digest = whole[:-_DIGEST_BYTES], whole[-_DIGEST_BYTES:]
        if hashlib.sha256(data).digest() == digest:
            return dict(load(data))
    return {}
