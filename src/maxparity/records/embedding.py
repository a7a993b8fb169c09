"""How a text becomes an embedding, as a checkpoint's sentence-transformers files say."""

from maxparity.records.base import Record


class Recipe(Record):
    pooling: list[str] = []  # their results lie side by side. Empty if the files name none
    normalises: bool | None = None  # None if there are no such files
    most_tokens: int | None = None  # a longer text is cut
    lowers: bool = False
    unknown: list[str] = []  # modules that follow the pooling, and are not computed here
