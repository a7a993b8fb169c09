import os
import time

import pytest

from maxparity.errors import DamagedEntryError
from maxparity.store import digests
from maxparity.store.entries import Entry, Manifest


def publish(entry, text):
    with entry.locked(print), entry.draft() as draft:
        (draft / "data").write_text(text)
        entry.publish(draft, Manifest(stage="s", key="k", inputs={}, run_id="r", seconds=0))


def test_a_failed_build_leaves_nothing(tmp_path):
    entry = Entry(tmp_path, "s", "k")
    with pytest.raises(ZeroDivisionError), entry.locked(print), entry.draft() as draft:
        (draft / "data").write_text(str(1 / 0))
    assert not entry.verify()
    assert not list(tmp_path.glob("s/*.draft"))


def test_publishing_again_replaces_the_entry(tmp_path):
    entry = Entry(tmp_path, "s", "k")
    publish(entry, "old")
    publish(entry, "new")
    assert entry.verify()
    assert (entry.path / "data").read_text() == "new"


@pytest.mark.parametrize("name", ["data", "manifest.json"])
@pytest.mark.parametrize("damage", [lambda p: p.write_text("xyz"), lambda p: p.unlink()])
def test_damage_is_named(tmp_path, name, damage):
    entry = Entry(tmp_path, "s", "k")
    publish(entry, "abc")
    damage(entry.path / name)
    with pytest.raises(DamagedEntryError, match=name):
        entry.verify()


def test_a_file_is_read_once_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLE_NS", 0)
    reads, real = [], digests.digest_file
    monkeypatch.setattr(digests, "digest_file", lambda path: reads.append(path) or real(path))
    file = tmp_path / "weights"
    file.write_text("a")
    first = digests.digest_files(tmp_path, ["weights"])
    assert digests.digest_files(tmp_path, ["weights"]) == first
    assert len(reads) == 1

    before = file.stat()
    time.sleep(0.02)
    file.write_text("b")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` would
    assert digests.digest_files(tmp_path, ["weights"]) != first
