"""Has MAX verify each custom op, unless it has verified the same one before.

For its first op, MAX takes seconds to import the kernels.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from max.graph import KernelLibrary

from maxparity.records.plan import Environment
from maxparity.store.digests import digest_value
from maxparity.store.files import cache_folder

_own_verify = KernelLibrary.verify_custom_op
unimported: set[str] = set()  # the ops of this process that MAX had no kernels to verify with


def verifier(environment: Environment) -> Callable[[Any, Any], None]:
    libraries = digest_value([environment.versions, environment.sources])
    folder = cache_folder() / "verified-ops" / libraries[:32]

    def verify(library: Any, op: Any) -> None:
        seen = folder / digest_value(_signature(op))[:32]
        is_stock = not library.library_paths()
        if is_stock and seen.exists():
            return
        try:
            _own_verify(library, op)
        except ValueError as error:
            # MAX 26.7 cannot import its own kernels for Mamba, whose graph can still be judged.
            if not re.search("failed to import kernels from '.*/lib/mojo/", str(error)):
                raise
            unimported.add(op.attributes["symbol"].value)
            return
        with suppress(OSError):  # a read-only home costs only time
            if is_stock:
                folder.mkdir(parents=True, exist_ok=True)
                seen.touch()

    return verify


def _signature(op: Any) -> list[str]:
    types = [str(value.type) for value in (*op.operands, *op.results)]
    return [*types, *(f"{name}={op.attributes[name]}" for name in op.attributes)]
