"""A cause that raises costs only itself: it is skipped, and the report says so."""

from collections.abc import Iterator
from contextlib import contextmanager

from maxparity.errors import raise_if_out_of_memory
from maxparity.records.sites import name_sites
from maxparity.records.verdict import NotChecked


class Skipped:
    def __init__(self) -> None:
        self._found: dict[str, tuple[str, list[str]]] = {}

    def add(self, what: str, site: str, error: BaseException) -> None:
        message = f"{type(error).__name__}: {error}".splitlines()[0]
        self._found.setdefault(what, (message, []))[1].append(site)

    @contextmanager
    def if_it_raises(self, what: str, site: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise_if_out_of_memory()
            self.add(what, site, error)

    def gaps(self) -> list[NotChecked]:
        return [
            NotChecked(
                check=f"{what} at {name_sites(dict.fromkeys(sites))}",
                reason=f"Trying it on the reference raised {message}",
            )
            for what, (message, sites) in self._found.items()
        ]
