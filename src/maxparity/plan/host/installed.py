"""Reports what an interpreter has installed, importing none of it.

Another interpreter runs this file as a script, so it uses the standard library only.
"""

import json
import os
import platform
import sys
from importlib import metadata, util
from typing import Any


def installed(packages: list[str]) -> dict[str, Any]:
    versions = {"python": ".".join(platform.python_version_tuple()[:2])}
    folders = {}
    for name in packages:
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
        spec = util.find_spec(name)
        folders[name] = list(spec.submodule_search_locations or []) if spec else []
    paths = [os.path.abspath(path) for path in sys.path if os.path.isdir(path)]
    return {"versions": versions, "folders": folders, "packages": everything(), "paths": paths}


def everything() -> dict[str, str]:
    """Read each name and version from its folder's name, which is far quicker than its metadata."""
    folders = [
        name for path in reversed(sys.path) if os.path.isdir(path) for name in os.listdir(path)
    ]
    stems = [name.removesuffix(".dist-info") for name in folders if name.endswith(".dist-info")]
    return dict(sorted(dict(stem.lower().partition("-")[::2] for stem in stems).items()))


if __name__ == "__main__":
    print(json.dumps(installed(sys.argv[1:])))
