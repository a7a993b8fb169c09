import math
from typing import Literal

from maxparity.records.base import Record
from maxparity.store.tables import RESULT, read_result, read_rows, write_result


class Scaled(Record):
    kind: Literal["scaled"] = "scaled"
    by: float


class Renamed(Record):
    kind: Literal["renamed"] = "renamed"
    by: str


class Mixed(Record):
    count: int
    evidence: list[Scaled | Renamed]
    values: dict[str, float | str] = {}


def test_a_result_keeps_evidence_of_mixed_kinds(tmp_path):
    evidence = [Scaled(by=math.inf), Renamed(by="é")]
    for values in ({}, {"error": math.inf, "site": "norm"}):
        write_result(tmp_path, result := Mixed(count=2, evidence=evidence, values=values))
        assert read_result(tmp_path, Mixed) == result
        assert read_rows(tmp_path / RESULT) == [result.model_dump()]
