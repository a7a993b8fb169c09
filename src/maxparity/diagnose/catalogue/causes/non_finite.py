"""Mistakes that make the first non-finite value."""

from collections.abc import Iterator

from maxparity.diagnose.catalogue.mistake import Mistake, Subject
from maxparity.reference.noise.arithmetic import Precision, higher


def mistakes(subject: Subject) -> Iterator[Mistake]:
    narrow: list[Precision] = [subject.arithmetic, "float16"]
    for precision in dict.fromkeys(narrow):
        yield Mistake(
            "overflow",
            f"overflows {precision}",
            f"stays finite in {higher(subject.arithmetic)}",
            "Run this module in bfloat16 or float32, or rescale its values.",
            lambda *_: None,
            precision=precision,
        )
