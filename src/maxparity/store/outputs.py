"""Tells the files that maxparity wrote in a run's folder from the user's of the same name."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from maxparity.errors import InputError
from maxparity.store import layout

JUNIT = "verdict.xml"
OF_A_CASE = (*layout.OUTPUTS, JUNIT, layout.FIX_PATCH)
OF_A_SHEET = (*layout.SUMMARIES, "summary.xml")
_OF_A_SCRIPT = ("one_op.py", "op.json", "values.npz")
_SEEN_BYTES = 2048
_MARKS = {
    ".md": rb"\A## maxparity( verdict)?: ",
    ".html": rb"<title>maxparity: ",
    ".json": rb'\A\{\n  "schema": \d+,\n  "(verdict|cases|keys|ops)": ',
    ".patch": rb"\A# maxparity: ",
    ".py": rb'\A"""Compiles ops of MAX one by one',
    ".xml": rb'\A<\?xml [^>]*>\n<testsuites name="maxparity">',
    ".zip": rb"(?s)\APK\x03\x04.{26}audit\.json",
}


def is_ours(path: Path) -> bool:
    if not path.is_file() or path.suffix not in _MARKS:
        return False
    with path.open("rb") as file:
        return re.search(_MARKS[path.suffix], file.read(_SEEN_BYTES)) is not None


def require_free(out: Path, names: Iterable[str]) -> None:
    for path in (out / name for name in names):
        if path.exists() and not is_ours(path):
            raise InputError(
                f"{path} is not maxparity's, and a run would replace it. Move it, or set another "
                "'out'."
            )


def remove(out: Path, *names: str) -> None:
    """Remove those outputs of an earlier run, and refuse if the user has a file of such a name."""
    require_free(out, names)
    for name in names:
        (out / name).unlink(missing_ok=True)


def withdraw(out: Path) -> None:
    """Remove a verdict and its reports, which would pass for those of a later run."""
    for name in (*OF_A_CASE, *OF_A_SHEET):
        if is_ours(out / name):
            (out / name).unlink()
    withdraw_scripts(out / layout.SCRIPT)


def withdraw_scripts(home: Path) -> None:
    for folder in [*home.glob("*/"), home]:
        is_script = is_ours(folder / _OF_A_SCRIPT[0])
        for name in _OF_A_SCRIPT if is_script else ():
            (folder / name).unlink(missing_ok=True)
        if (is_script or folder == home) and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()


def place_scripts(stored: Path, home: Path) -> None:
    """Copy an entry's scripts, if it has any. The last run's must have been withdrawn."""
    if stored.exists():
        require_free(home, (str(f.relative_to(stored)) for f in stored.rglob("*") if f.is_file()))
        shutil.copytree(stored, home, dirs_exist_ok=True)
