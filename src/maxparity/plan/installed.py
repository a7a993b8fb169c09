"""Reports what an interpreter has installed, importing none of it.

Another interpreter runs this file as a script, so it uses the standard library only.
"""

import json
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
    return {"versions": versions, "folders": folders}


if __name__ == "__main__":
    print(json.dumps(installed(sys.argv[1:])))
