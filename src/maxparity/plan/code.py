"""Digests of maxparity's own code."""

from functools import cache
from glob import glob

import grimp

from maxparity.store.digests import digest_files, digest_value
from maxparity.store.layout import PACKAGE

_WITH_STAGES = ("maxparity.pipeline.stages.", "maxparity.profile.", "maxparity.sweep.")


@cache
def code_digests() -> dict[str, str]:
    """Digest the whole package, and for each stage's module, it and all that it imports."""
    files = _files()
    graph = grimp.build_graph(PACKAGE.name, exclude_type_checking_imports=True, cache_dir=None)
    return {PACKAGE.name: digest_value(files)} | {
        module: digest_value({m: files[m] for m in (module, *graph.find_upstream_modules(module))})
        for module in graph.modules
        if module.startswith(_WITH_STAGES)
    }


def whole_digest() -> str:
    return digest_value(_files())


def _files() -> dict[str, str]:
    names = glob(f"{PACKAGE.name}/**/*.py", root_dir=PACKAGE.parent, recursive=True)
    return {
        name.removesuffix(".py").removesuffix("/__init__").replace("/", "."): digest
        for name, digest in digest_files(PACKAGE.parent, names).items()
    }
