"""The real faults are edits to the installed MAX, whose text changes with each release."""

import ast
from dataclasses import replace

import pytest

from benchmarks.copied_port import ARCHITECTURES
from benchmarks.reported.ports import PORTS


@pytest.mark.parametrize("case", PORTS.values(), ids=PORTS)
def test_each_edit_fits_the_installed_max(case, tmp_path):
    mutant = case.edit().mutant
    edited = (mutant.write(tmp_path, case.package) / mutant.file_in_port).read_text()
    unedited = mutant.write(tmp_path, case.package, is_edited=False) / mutant.file_in_port
    assert ast.dump(ast.parse(edited)) != ast.dump(ast.parse(unedited.read_text()))
    assert case.new.splitlines()[0] in edited.splitlines()[mutant.line - 1]


def test_the_right_lines_are_those_of_the_edited_file():
    case = PORTS["dense_mlp_sharded"]  # its edit makes four lines one
    mutant = case.edit().mutant
    stock = (ARCHITECTURES / case.path).read_text().splitlines()
    assert stock[mutant.line - 1].strip().startswith("if self.mode ==")
    assert mutant.deciding == list(range(mutant.line, mutant.line + 4))


def test_text_that_max_no_longer_has():
    with pytest.raises(LookupError, match="Update the case"):
        replace(PORTS["dense_mlp_sharded"], old="no such text").edit()
