"""What a stage has to tell the reader, as data. report/words/ has a sentence for each kind."""

from enum import StrEnum

from maxparity.records.base import Record


class Remark(Record):
    kind: str  # a member of some `RemarkKind`
    values: dict[str, "Value"] = {}  # that fill in its sentence


Value = str | int | float | list[str] | list[int] | Remark | list[Remark]
Remark.model_rebuild()


class RemarkKind(StrEnum):
    """Each family of evidence lists its kinds in a subclass. No two may have one name."""

    def of(self, **values: Value) -> Remark:
        return Remark(kind=self, values=values)
