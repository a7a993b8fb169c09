"""What each side does in a sublayer, around the operation at which they part."""

from maxparity.records.base import Record


class ComputationStep(Record):
    action: str  # such as "multiplies by 0.125"
    file: str = ""
    line: int = 0
    differs: bool = False


class Computation(Record):
    before: list[ComputationStep]  # these do not follow from the parting
    parting: list[ComputationStep]  # from the last values that the sides share to the next
    after: list[ComputationStep]


class Computations(Record):
    candidate: Computation
    reference: Computation
