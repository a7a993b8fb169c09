"""Follows each page as a reader would. `my/model` is tiny, and `my_port` is a real MAX port."""

import re
import shlex
import sqlite3

import numpy as np
import pyarrow.parquet as pq
import pytest

from maxparity.api import open_run
from support.checkout import ROOT
from support.manual import PAGES, blocks_of
from support.models import save_model
from support.ports import write_mlp_port, write_port
from support.shell import paste

pytestmark = pytest.mark.slow

QUICK = ["docs/testing-a-guess.md", "docs/tables.md"]  # they share one run
WITH_A_RIGHT_PORT = ["docs/ci.md"]
NOT_FOLLOWED = ["docs/ports.md", "docs/traced-graph.md"]  # their commands are only outlines
NUMBER = re.compile(r"(?<![\w.-])(?<!line )\d[\d.]*(e[+-]\d+)?(?<!\.)")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    sizes = {"hidden_size": 128, "head_dim": 32, "num_hidden_layers": 5}
    return save_model(tmp_path_factory.mktemp("model"), **sizes)


@pytest.fixture
def follow(model, shared_store, tmp_path):
    """Make the folder of a checkout that has all that the pages name."""
    links = {name: ROOT / name for name in ("Snakefile", "profiles", "config")}
    links |= {"examples": ROOT / "examples", "path/to/maxparity": ROOT}
    links |= dict.fromkeys(("my/model", "MODEL", "BIG/MODEL"), model)
    links |= {"ports/mine": tmp_path / "my_port", "results/store": shared_store}
    for name, target in links.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to(target)

    def run(page, may_compile=False):
        if page in WITH_A_RIGHT_PORT:
            write_port(tmp_path / "my_port", "ARCHITECTURES = [replace(llama_arch)]")
        else:
            write_mlp_port(tmp_path / "my_port", "return self.down_proj(ops.gelu(gate) * up)")
        output = ""
        for block in blocks_of(page):
            if "compiles" in block.marks and not may_compile:
                return
            if "file" in block.marks:
                (tmp_path / block.marks["file"]).write_text(block.text)
            elif "output" in block.marks:
                for line in block.text.splitlines():  # figures differ between machines
                    assert NUMBER.sub("N", line) in NUMBER.sub("N", output), output
            elif script := script_of(block):
                status, output = paste(script, tmp_path)
                assert status == int(block.marks.get("exit", 0)), output

    return run


def script_of(block):
    if block.language == "python" and "maxparity.api" in block.text:
        return f"python -c {shlex.quote(block.text)}"
    is_run = block.language == "sh" and "elsewhere" not in block.marks
    return block.text.replace("pixi run ", "") if is_run else None


def pages_with_commands():
    for page in (page for page in PAGES if page not in QUICK + NOT_FOLLOWED):
        blocks = [block for block in blocks_of(page) if script_of(block)]
        if blocks and "compiles" not in blocks[0].marks:
            yield pytest.param(page, False, id=f"{page}-traced")
        if any("compiles" in block.marks for block in blocks):
            yield pytest.param(page, True, id=f"{page}-compiled")


@pytest.mark.long
@pytest.mark.parametrize(("page", "may_compile"), list(pages_with_commands()))
def test_a_page(follow, page, may_compile):
    follow(page, may_compile)


def test_a_guess_is_tested_and_a_finding_is_followed_to_its_numbers(follow, tmp_path):
    for page in QUICK:
        follow(page)
    run = open_run(tmp_path / "results")
    for section in (ROOT / "docs/tables.md").read_text().split("\n### ")[1:]:
        cells = " ".join(re.findall(r"(?m)^\| (`.*?) \|", section))
        columns = run.metrics(section.partition("\n")[0]).column_names
        assert sorted(re.findall(r"`(\w+)`", cells)) == sorted(columns)

    query = [block.text for block in blocks_of("docs/tables.md") if block.language == "sql"][-1]
    ((probe, position, error, vector),) = database_of(run).execute(query)
    (worst,) = (row for row in run.metrics().to_pylist() if row["state"] == "fault")
    assert (probe, position, error) == (worst["probe"], worst["position"], worst["error"])
    expected = run.tensor("candidate", worst["tap"], probe)[position]
    np.testing.assert_array_equal(np.frombuffer(vector, "<f4"), expected)


def database_of(run):
    """SQLite stands in for DuckDB, with the tables that the page makes views of."""
    dump, database = run.entry("dump_max") / "tensors", sqlite3.connect(":memory:")
    tables = {
        "tokens": run.metrics("local_tokens").to_pylist(),
        "slots": pq.read_table(dump / "index.parquet").to_pylist(),
        "vectors": [
            {"file": file.name, "number": number, "vector": vector}
            for file in dump.glob("float32-*.parquet")
            for number, vector in enumerate(pq.read_table(file)["vector"].to_pylist())
        ],
    }
    for name, rows in tables.items():
        database.execute(f"CREATE TABLE {name} {tuple(rows[0])}")
        places = ",".join(f":{column}" for column in rows[0])
        database.executemany(f"INSERT INTO {name} VALUES ({places})", rows)
    return database
