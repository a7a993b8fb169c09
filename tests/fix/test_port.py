import pytest

from maxparity import api
from maxparity.errors import InputError
from maxparity.fix.port import replace_files

BEFORE = {"a.py": b"a = 1\n", "b.py": b"b = 1\n", "c.py": b"c = 1\n"}
AFTER = BEFORE | {"a.py": b"a = 0\n", "b.py": b"b = 0\n"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "port").mkdir()
    for name, data in BEFORE.items():
        (tmp_path / "port" / name).write_bytes(data)
    return tmp_path / "port"


def test_writing_keeps_modes_and_links(folder, tmp_path):
    (folder / "a.py").chmod(0o750)
    (folder / "b.py").symlink_to((folder / "b.py").rename(tmp_path / "real.py"))
    replace_files(folder, BEFORE, AFTER)
    assert contents(folder) == AFTER
    assert (folder / "a.py").stat().st_mode & 0o777 == 0o750
    assert (folder / "b.py").is_symlink()


@pytest.mark.parametrize("name", ["b.py", "c.py"], ids=["one to patch", "another"])
def test_nothing_is_written_if_a_file_was_saved_meanwhile(folder, name):
    (folder / name).write_bytes(b"mine\n")
    with pytest.raises(InputError, match=f"{name} has changed since it was checked"):
        replace_files(folder, BEFORE, AFTER)
    assert contents(folder) == BEFORE | {name: b"mine\n"}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "needs a port"),
        ({"custom_architectures": "no/such/port"}, "there is no folder"),
        ({"candidate_backend": "torch"}, "the candidate is PyTorch"),
        ({"cases": "cases.tsv"}, "patches one port"),
        ({"custom_architecture": "my_port"}, "Did you mean 'custom_architectures'"),
    ],
)
def test_settings_that_name_no_single_max_port_are_refused(settings, words, tmp_path):
    with pytest.raises(InputError, match=words):
        api.fix(out=tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()
