"""Our diffs, held to `patch` and `git apply`."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maxparity.store.diffs import apply_together, diff_as_bytes, unified_diff, without_context

SOURCE = b"".join(b"x%d = %d\n" % (n, n) for n in range(12))
AS_SAVED = {
    "plain": b"a = 1\nb = 2\nc = 3\n",
    "crlf": b"a = 1\r\nb = 2\r\nc = 3\r\n",
    "mixed endings": b"a = 1\nb = 2\r\nc = 3\n",
    "no last newline": b"a = 1\nb = 2",
    "no last newline nearby": b"b = 2\r\nc = 3",
    "byte order mark": b"\xef\xbb\xbfb = 2\n",
    "latin-1": b"# coding: latin-1\n# caf\xe9 \x85\nb = 2\n",
    "other line breaks": "\f\n# \u2028\nb = 2\n".encode(),
    "a diff in a string": b'"""\n--- a/x\n"""\nb = 2\n',
}


def edit(old, new, name="m.py"):
    return unified_diff(name, SOURCE, SOURCE.replace(old, new))


@pytest.mark.parametrize("tool", [["patch", "-p1"], ["git", "apply"]], ids=" ".join)
@pytest.mark.parametrize("before", AS_SAVED.values(), ids=AS_SAVED)
def test_a_file_changes_only_where_it_was_edited(before, tool, tmp_path):
    name, after = "my layers/é.py", before.replace(b"b = 2", b"b = 4")
    patch = unified_diff(name, before, after)
    for form in (patch, without_context(patch)):
        assert apply_together({name: before}, [form]) == ({name: after}, [form])

    subprocess.run(["git", "init", "-q", tmp_path], check=True)  # the port is a folder in it
    (path := tmp_path / "port" / name).parent.mkdir(parents=True)
    path.write_bytes(before)
    diff = diff_as_bytes({name: before, "same.py": b""}, {name: after, "same.py": b""})
    subprocess.run(tool, input=diff, cwd=tmp_path / "port", check=True)
    assert path.read_bytes() == after


texts = st.lists(st.sampled_from([b"a\n", b"b\r\n", b"\n", b"-- c\n", b"d"])).map(b"".join)


@given(texts, texts)
@settings(derandomize=True, deadline=None)
def test_a_diff_leads_from_any_text_to_any_other(before, after):
    patch = unified_diff("m.py", before, after)
    for form in (patch, without_context(patch)):
        assert apply_together({"m.py": before}, [form])[0] == {"m.py": after}


def test_patch_applies_a_diff_without_context(tmp_path):
    after = b"import math\n" + SOURCE.replace(b"x3 = 3\n", b"").replace(b"= 7", b"= math.pi")
    bare = without_context(unified_diff("m.py", SOURCE, after))
    assert "x6" not in bare
    (tmp_path / "m.py").write_bytes(SOURCE)
    subprocess.run(["patch", "-p1"], input=bare.encode(), cwd=tmp_path, check=True)
    assert (tmp_path / "m.py").read_bytes() == after


def test_neighbouring_edits_are_all_made_and_a_shared_one_once():
    afters = [b"import math\n" + SOURCE.replace(b"= %d" % n, b"= math.e") for n in (4, 5, 5)]
    patches = [unified_diff("m.py", SOURCE, after) for after in afters]
    patches.append(edit(b"x6 = 6\n", b"x6 = 6\ny = 0\n"))
    expected = afters[0].replace(b"= 5\nx6 = 6\n", b"= math.e\nx6 = 6\ny = 0\n")
    assert apply_together({"m.py": SOURCE}, patches) == ({"m.py": expected}, patches)


@pytest.mark.parametrize(
    "second",
    [
        edit(b"x0 = 0", b"x0 = 9", "n.py") + edit(b"= 4", b"= 44"),
        edit(b"x4 = 4\n", b"x4 = 4\ny = 0\n"),
        edit(b"= 9", b"= 99", "../outside.py"),
        unified_diff("n.py", b"other\n", b"lines\n"),
    ],
    ids=["the same line", "within the same lines", "no such file", "other lines"],
)
def test_a_patch_that_conflicts_or_does_not_fit_is_left_out_whole(second):
    first = edit(b"x4 = 4\nx5 = 5", b"x45 = 0")
    patched, applied = apply_together({"m.py": SOURCE, "n.py": SOURCE}, [first, second])
    assert applied == [first]
    assert patched == {"m.py": SOURCE.replace(b"x4 = 4\nx5 = 5", b"x45 = 0"), "n.py": SOURCE}
