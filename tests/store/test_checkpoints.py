"""Checkpoints as people have them on disk."""

import json
import shutil

import pytest

from maxparity.errors import InputError
from maxparity.store.checkpoints.models import resolve_model


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "model")


def test_the_files_that_macos_adds_are_no_part_of_it(folder, tiny):
    for name in ("._model.safetensors", "._config.json"):
        (folder / name).write_bytes(b"\0\5\26\7")
    assert resolve_model("model", str(folder)).files == resolve_model("model", str(tiny)).files


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
def test_a_git_lfs_pointer_is_named(folder, name):
    (folder / name).write_text("version https://git-lfs.github.com/spec/v1\nsize 12\n")
    with pytest.raises(InputError, match=f"{name} is a git-lfs pointer"):
        resolve_model("model", str(folder))


def test_a_missing_shard_is_named(folder):
    (folder / "model.safetensors").rename(folder / "1-of-2.safetensors")
    index = {"weight_map": {"a": "1-of-2.safetensors", "b": "2-of-2.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(InputError, match=r"lacks 1 of the files.*2-of-2"):
        resolve_model("model", str(folder))
