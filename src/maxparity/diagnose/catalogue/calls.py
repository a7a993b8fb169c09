"""Use `RecordedCalls` itself."""

from maxparity.compare.match.sides import Sides
from maxparity.records.results import Local
from maxparity.reference.load.hooks import Call
from maxparity.reference.noise.arithmetic import Precision
from maxparity.reference.replay.calls import RecordedCalls
from maxparity.reference.replay.isolated import Replay


class Recording(RecordedCalls):
    def __init__(self, faults: list[Local], sides: Sides, replay: Replay, _: object) -> None:
        super().__init__({fault.site for fault in faults}, sides, replay)

    def call(self, module: str, probe: str, precision: Precision) -> Call:
        return self.of(module, probe)[precision]
