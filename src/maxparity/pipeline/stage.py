"""What a stage declares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from maxparity.pipeline.job import Job
from maxparity.records.base import RunnerName

if TYPE_CHECKING:
    from maxparity.pipeline.route import Route

Side = Literal["reference", "candidate", "baseline", "workflow"]


class Step(NamedTuple):
    """A step runs in a worker process, so a crash in MAX takes only that."""

    side: Side  # whose interpreter runs it
    work: Callable[[Job], None]
    when: str = ""  # it runs only if an earlier step left a file of this name in the scratch folder


@dataclass(frozen=True)
class Stage:
    name: str
    module: str  # its key digests this module, and all that it imports
    steps: Sequence[Step]  # with none, it only chooses a path, and stores nothing
    when: Callable[["Route"], bool] = lambda _: True
    reads: Callable[["Route"], list[str]] = lambda _: []  # stages whose keys are part of its own
    after: Callable[["Route"], list[str]] = lambda _: []  # stages that it only waits for
    key: Callable[["Route"], dict[str, Any]] = lambda _: {}  # all else that can change its output
    runner: Callable[["Route"], RunnerName] = lambda route: route.plan.runner
    holds: Side = "reference"  # whose model decides the memory and the GPUs that it asks for
    compiles: int = 1  # at most, if its runner compiles
    warms: Sequence[Side] = ()  # whose workers start while it runs, for the stage that comes next
    takes_built: bool = False  # it goes on in the process in which preflight built the model
    ends_built: bool = False  # no stage after it takes that model, so its process ends
    leads: bool = False  # on a cluster, its job goes on to the stages that follow
    follows: bool = False
    is_checkpoint: bool = False  # another stage's `when` reads its result
