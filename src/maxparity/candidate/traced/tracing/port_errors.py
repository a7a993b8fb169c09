"""Why a graph could not be traced."""

from collections.abc import Iterator
from contextlib import contextmanager

from maxparity.candidate.traced.tracing.sources import Sources, is_raised_by_us
from maxparity.errors import NO_ROOM, InputError, raise_if_out_of_memory
from maxparity.records.plan import Port


class PortError(InputError):
    """The model's own code raised, or MAX did on its behalf."""

    def __init__(self, message: str, is_own: bool = True) -> None:
        super().__init__(f"{message}\nCorrect that, and run again. Nothing was compiled.")
        self.reason = message
        self.is_own = is_own  # the line that raised is the user's


class TracerError(RuntimeError):
    """The port does something that only MAX's compiler can stand behind."""


@contextmanager
def refusing(port: Port | None, what: str) -> Iterator[None]:
    """Turn an exception into a message that gives its line."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise_if_out_of_memory()
        sources = Sources(port)
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            raise
        if is_raised_by_us(error):
            raise TracerError(sources.describe_error(error)) from error
        message = f"{what}. {sources.describe_error(error)}"
        raise PortError(message, sources.is_in_port(error)) from error
