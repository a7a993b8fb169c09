"""The versions and sources of the libraries that one side runs on."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

from maxparity.errors import InputError
from maxparity.plan.host import installed
from maxparity.records.base import Backend
from maxparity.records.plan import Environment
from maxparity.store.digests import digest_files, digest_value
from maxparity.store.files import user_path

TESTED_MAX = ("26.6.0", "26.7.0")
_KEYED = {
    "torch": ["torch", "transformers", "tokenizers", "safetensors", "numpy"],
    "max": ["max", "transformers", "tokenizers", "numpy"],
}
_ALSO_NEEDED = ["pyarrow", "pydantic"]
_PATCHED_IN_PLACE = {"torch": ["transformers"], "max": ["max", "transformers"]}


def resolve_environment(key: str, python: str | None, backend: Backend) -> Environment:
    """Describe the interpreter that the config key `key` names, or this one."""
    path = Path(sys.executable)
    if python:
        found = shutil.which(python) or shutil.which(user_path(python))
        if found is None:
            raise InputError(f"{key}: '{python}' is not a program. Give the path of a `python`.")
        path = Path(found).absolute()
    wanted = _KEYED[backend] + _ALSO_NEEDED
    facts = _ask(key, path, [*wanted, "torch"])  # beside MAX, it evaluates the traced graph
    missing = [name for name in wanted if name not in facts["versions"]]
    if missing:
        raise InputError(
            f"{path} lacks {', '.join(missing)}. Install the '{backend}' extra there "
            f"(in the checkout: pip install '.[{backend}]'), or set '{key}' to another interpreter."
        )
    return Environment(
        python=path,
        versions={k: v for k, v in facts["versions"].items() if k not in _ALSO_NEEDED},
        packages=facts["packages"],
        sources={
            package: digest_value([_sources(Path(f)) for f in facts["folders"][package]])
            for package in _PATCHED_IN_PLACE[backend]
        },
        paths=facts["paths"],
    )


def version_warnings(environments: list[Environment]) -> list[str]:
    found = {environment.versions.get("max") for environment in environments}
    return [
        f"MAX {version} is untested. The tested versions are {' and '.join(TESTED_MAX)}."
        for version in sorted(filter(None, found - set(TESTED_MAX)))
    ]


def forget_sources() -> None:
    """Look again at the libraries' files, which may have been patched since the last plan."""
    _sources.cache_clear()


def _ask(key: str, python: Path, packages: list[str]) -> Any:
    if python == Path(sys.executable):
        return installed.installed(packages)
    try:
        command = [str(python), "-P", installed.__file__, *packages]
        # Importing MAX sets PYTHONEXECUTABLE outside os.environ, and a child must not inherit it.
        done = subprocess.run(command, capture_output=True, check=True, env=os.environ)
        return json.loads(done.stdout)
    except (OSError, subprocess.CalledProcessError, ValueError):
        raise InputError(f"{key}: {python} did not run as Python 3.11 or newer.") from None


@cache
def _sources(folder: Path) -> str:
    names = [
        os.path.join(parent, name).removeprefix(f"{folder}{os.sep}")
        for parent, _, files in os.walk(folder)
        for name in files
        if name.endswith((".py", ".mojo"))
    ]
    return digest_value(digest_files(folder, names))
