"""Builds a port's Mojo kernels at a path that depends on their content alone.

MAX names the built package after the folder's path, and its compile cache follows that name. A port
runs from a new copy after every edit, which would otherwise cost a full compile.
"""

import shutil
from pathlib import Path

from filelock import FileLock

from maxparity.candidate.max_pipeline.internals import BUILD_KERNELS
from maxparity.plan.host.installed import installed
from maxparity.store.digests import digest_file, digest_value
from maxparity.store.files import cache_folder

_build = getattr(*BUILD_KERNELS)
loaded: dict[Path, Path] = {}  # each folder that a graph has named -> its lasting copy


def _build_by_content(folder: Path) -> Path:
    sources = sorted(file for file in folder.rglob("*") if file.suffix in (".mojo", ".🔥"))
    digests = {str(file.relative_to(folder)): digest_file(file) for file in sources}
    key = digest_value([folder.name, digests, installed(["max"])["versions"]])
    (home := cache_folder() / "kernels" / key[:32]).mkdir(parents=True, exist_ok=True)
    loaded[folder], built = home / folder.name, home / "built"
    with FileLock(home / "lock"):
        if not built.exists():
            shutil.copytree(folder, loaded[folder], dirs_exist_ok=True)
            built.unlink(missing_ok=True)  # MAX builds in the temporary folder, which gets emptied
            built.symlink_to(_build(loaded[folder]))
        return built.readlink()


def package_of(lasting_copy: Path) -> Path:
    return lasting_copy.with_name("built").readlink()


setattr(*BUILD_KERNELS, _build_by_content)
