"""Finds the words for a claim or an observation by its class."""

from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any

from maxparity.diagnose.rank import Conclusion
from maxparity.records.evidence.hypothesis import Fact


@dataclass(frozen=True)
class Words:
    """What a claim or an observation adds to a finding. The last to give a `fix` has the say."""

    detail: str = ""
    fix: str = ""
    evidence: list[str] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)  # any others of `Finding`


@singledispatch
def describe(fact: Fact, conclusion: Conclusion, subject: str) -> Words | str:
    """A plain string is one line of evidence. `subject` is "MAX" or "The candidate"."""
    raise NotImplementedError(f"{type(fact).__name__} has no words.")


def in_a_clause(subject: str) -> str:
    return subject.replace("The ", "the ")


def counted(number: int, thing: str, things: str = "") -> str:
    return f"{number} {thing if number == 1 else things or thing + 's'}"
