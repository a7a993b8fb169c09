"""What a run on a faulty port left in the store."""

import json

from maxparity.api import open_run
from maxparity.store.entries import LOG, MANIFEST


def stored(out):
    """Return, by each entry's key, the digest of every file but its log."""
    run = open_run(out)
    entries = [run.entry(stage) for stage in ("preflight", "dump_max", "compare", "bisect")]
    files = {entry.name: json.loads((entry / MANIFEST).read_text())["files"] for entry in entries}
    return {key: {n: d for n, d in found.items() if n != LOG} for key, found in files.items()}
