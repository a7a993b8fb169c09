"""What the audit trail says about the port."""

import hashlib
import subprocess

from maxparity.plan.port import files_of, snapshot_port


def test_the_ports_commit_and_files_are_recorded(tmp_path):
    def git(*words):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *words]
        return subprocess.check_output(command, cwd=home, text=True).strip()

    def recorded():
        return files_of(snapshot_port(port, tmp_path / "snapshots", []))

    (port := (home := tmp_path / "repository") / "my port").mkdir(parents=True)
    (port / "__init__.py").write_text("import helper")
    (port / "table.txt").touch()
    (home / "helper.py").write_text("")
    assert recorded().commit is None

    git("init", "-q")
    git("add", "-A")
    git("commit", "-qm", "Begin")
    (home / "notes.txt").write_text("No part of the port.")
    (port / ".cache").touch()
    found = recorded()
    assert (found.commit, found.is_modified) == (git("rev-parse", "HEAD"), False)
    assert list(found.files) == ["my port/__init__.py", "my port/table.txt", "helper.py"]
    assert found.files["helper.py"] == hashlib.sha256(b"").hexdigest()

    (home / "helper.py").write_text("edited = True")
    assert "with uncommitted changes" in str(recorded())
    git("checkout", "-q", "helper.py")
    (port / "table.txt").unlink()
    assert recorded().is_modified
    git("checkout", "-q", ".")
    (home / ".git/info/exclude").write_text("ignored.py")
    (port / "ignored.py").touch()
    assert recorded().is_modified
