"""The git commit that a port's files come from."""

import subprocess
from pathlib import Path


def commit_of(source: Path, files: list[Path]) -> tuple[str | None, bool]:
    """Return the commit, if there is a repository, and whether some file is not as it has it."""
    folder = source if source.is_dir() else source.parent
    if not (commit := _git(folder, "rev-parse", "--verify", "HEAD")):
        return None, False
    # It fails on a file outside the repository, which the commit cannot hold.
    paths = [file.resolve() for file in files]
    changed = _git(folder, "status", "--porcelain", "--ignored", "-uall", "--", *paths)
    deleted = _git(folder, "diff", "--name-only", "--diff-filter=D", commit, "--", source.resolve())
    return commit, (changed, deleted) != ("", "")


def _git(folder: Path, *words: str | Path) -> str | None:
    command = ["git", "--no-optional-locks", "--literal-pathspecs", *words]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.decode(errors="replace").strip()
