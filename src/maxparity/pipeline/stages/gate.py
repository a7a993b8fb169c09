"""gate: it stores nothing. The path is chosen once both of its inputs are there."""

from maxparity.pipeline.stage import Stage

STAGE = Stage(
    name="gate",
    module=__name__,
    steps=[],
    when=lambda route: route.runs("validate_comparator"),
    reads=lambda _: ["check_reference", "validate_comparator"],
    holds="workflow",
    is_checkpoint=True,
)
