"""Words a remark. Each family adds its sentences to the table."""

from collections.abc import Callable, Mapping
from string import Formatter
from typing import Any, TypeVar

from maxparity.records.remarks import Remark, RemarkKind
from maxparity.records.sites import name_sites

K = TypeVar("K", bound=RemarkKind)
# A format string, or a function where the words depend on the values.
Template = str | Callable[..., str]

SENTENCES: dict[str, Template] = {}
FIXES: dict[str, str] = {}
SHOWN = 6  # items of a long list


def add_sentences(sentences: Mapping[K, Template]) -> None:
    for kind, template in sentences.items():
        if SENTENCES.setdefault(kind, template) is not template:
            raise TypeError(f"Two kinds of remark are named {kind}.")


def add_faults(faults: Mapping[K, tuple[Template, str]]) -> None:
    """Give each kind of `Reported` fault its sentence and its advice."""
    add_sentences({kind: template for kind, (template, _) in faults.items()})
    FIXES.update((kind, fix) for kind, (_, fix) in faults.items())


def sentence(remark: Remark) -> str:
    template = SENTENCES[remark.kind]
    if isinstance(template, str):
        return _Filler().format(template, **remark.values)
    return template(**remark.values)


class _Filler(Formatter):
    """A list is joined by commas, or by the text after the colon.

    `{x:sites}` abridges sites, and `{x:some}` shows the first items.
    """

    def format_field(self, value: Any, format_spec: str) -> Any:
        match value:
            case Remark():
                return sentence(value)
            case "Infinity" | "-Infinity" | "NaN" if format_spec:  # as JSON has stored it
                value = float(value)
            case list() if format_spec == "sites":
                return name_sites(value)
            case list() if format_spec == "some":
                first = self.format_field(value[:SHOWN], "")
                return f"{first} and more" if value[SHOWN:] else first
            case list():
                return (format_spec or ", ").join(self.format_field(item, "") for item in value)
        return super().format_field(value, format_spec)
