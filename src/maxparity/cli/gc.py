"""`maxparity gc`."""

from pathlib import Path
from typing import Annotated

import typer

from maxparity.cli.arguments import gather_settings
from maxparity.errors import InputError
from maxparity.plan.settings.config import Config
from maxparity.report.words.registry import counted
from maxparity.store.files import user_path
from maxparity.store.usage import garbage, in_use, is_store, remove


def gc(
    store: Annotated[Path | None, typer.Option(help="Default: the config's store.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", "-n", help="Only show what would go.")
    ] = False,
    everything: Annotated[bool, typer.Option("--all", help="Remove every entry.")] = False,
) -> None:
    """Remove the entries that no run needs, finished or not. Validations are kept."""
    store = store or user_path(gather_settings(None, [], {})[0].get("store") or Config().store)
    if not is_store(store):
        raise InputError(
            f"There is no store at {store}, so nothing was removed. Name it with --store."
        )
    with in_use(store, alone=True):
        found = garbage(store, everything)
        for folder, size in found.items():
            print(f"{size / 1e6:10.1f} MB  {folder.relative_to(store)}")
            if not dry_run:
                remove(folder)
    done = "Would remove" if dry_run else "Removed"
    print(f"{done} {counted(len(found), 'entry', 'entries')}, {sum(found.values()) / 1e6:.1f} MB.")
