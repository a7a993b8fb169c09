"""Sheets of cases, as people save them."""

import pytest

from maxparity.errors import InputError
from maxparity.plan.settings.cases import SheetRow, read_cases
from maxparity.plan.settings.text_files import read_yaml

ROWS = [["name", "model", "max_args"], ["a", "m é", "{x: 1}"], ["b", "n", ""]]
CASES = {"a": SheetRow({"model": "m é", "max_args": {"x": 1}}), "b": SheetRow({"model": "n"})}
HABITS = {
    "plain": lambda rows: rows,
    "a title": lambda rows: [["Nightly cases, by model"], [], *rows],
    "a title that is a column": lambda rows: [["Model", "", ""], *rows],
    "Excel's separator line": lambda rows: [["sep=", ""], *rows],
    "empty rows": lambda rows: [[], rows[0], ["", " ", ""], *rows[1:], [], []],
    "empty columns": lambda rows: [["", *row, "", ""] for row in rows],
    "a trailing separator": lambda rows: [rows[0], *([*row, ""] for row in rows[1:])],
    "short rows": lambda rows: [*rows[:2], rows[2][:2]],
    "capitals": lambda rows: [["Name", " MODEL ", "Max Args"], *rows[1:]],
    "quotes": lambda rows: [[f' "{cell}"' for cell in row] for row in rows],
    "remarks": lambda rows: [[*rows[0], "Remarks"], [*rows[1], "slow"], rows[2]],
    "two files joined": lambda rows: [*rows[:2], rows[0], rows[2]],
}


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize(
    ("separator", "encoding", "newline"),
    [
        (",", "utf-8", "\n"),
        (";", "utf-8-sig", "\r\n"),
        ("\t", "utf-16", "\r\n"),
        ("|", "utf-8", "\r"),
    ],
)
def test_a_sheet_reads_alike_however_it_was_saved(tmp_path, habit, separator, encoding, newline):
    text = newline.join(map(separator.join, HABITS[habit](ROWS)))
    (tmp_path / "s.csv").write_bytes(text.encode(encoding))
    assert read_cases(tmp_path / "s.csv") == CASES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,model\n../x,m", "line 2: '../x' is no folder's name"),
        (f"name\n{'a' * 300}", "at most 100"),
        ("name,model\na,m\n\na,n", "line 4: the name 'a' is taken"),
        ("name\nsummary.md", "is taken"),
        ("name,out\na,b", "'out' holds for all cases"),
        ("name\na,b", "line 2 has a value under no column's name"),
        ("name\nsummary.xml", "is taken"),
        ("name,expect\na,pass", "line 2 expects 'pass'. Give one verdict: parity, graph"),
        ("name,expect,expected\na,graph,parity", "Give one verdict"),
        ("a,m\nb,n", "no header"),
        ("", "no header"),
        ("name,model\n", "holds 0 cases"),
        ("name,model,Model\na,m,n", "two columns named 'model'"),
        ('name,model\na,"m\nb,n', "line 2 cannot be read"),
        ('name,model\na,"m\nb,n"', "line 2 has a cell of several lines"),
        ("name,new_tokens\na,4\nTotal,4", "line 3 looks like a row of totals"),
        (f"name,model\na,{'m' * 200_000}", "A cell holds at most"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_sheet_names_the_cause(tmp_path, text, message):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_cases(tmp_path / "s.csv")


@pytest.mark.parametrize("column", ["expect", "Expected", "Expected verdict"])
def test_a_case_may_state_its_verdict(tmp_path, column):
    (tmp_path / "s.csv").write_text(f"name,{column}\na,Decode state\nb,\n")
    assert read_cases(tmp_path / "s.csv") == {"a": SheetRow({}, "decode_state"), "b": SheetRow({})}


def test_a_yaml_list_may_share_settings_by_an_alias(tmp_path):
    (tmp_path / "s.yaml").write_text("- &a {name: a, model: m}\n- {<<: *a, name: b}")
    assert read_cases(tmp_path / "s.yaml") == dict.fromkeys("ab", SheetRow({"model": "m"}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 5000 + "]" * 5000, "more than 32 levels"),
        ("model: a\nout: b\nmodel: c", "line 3 sets 'model' a second time"),
        ("a: &a [*a]", "an alias holds itself"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "more than 100,000 values",
        ),
    ],
    ids=["deep", "twice", "endless", "wide"],
)
def test_yaml_that_is_ambiguous_or_past_a_limit_is_refused(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_yaml(tmp_path / "c.yaml")
