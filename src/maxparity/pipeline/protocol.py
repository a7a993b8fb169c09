"""Every stage, in the order in which a run takes them."""

from maxparity.pipeline.stages import (
    bisect,
    check_decoding,
    check_reference,
    compare,
    compare_baseline,
    dump_baseline,
    dump_max,
    dump_reference,
    gate,
    isolate_op,
    max_check,
    preflight,
    serve_check,
    step_reference,
    validate_comparator,
)
from maxparity.profile import count_costs, time_ops, time_server
from maxparity.sweep import stage as config_sweep

STAGES = {
    stage.name: stage
    for stage in (
        preflight.STAGE,
        check_reference.STAGE,
        validate_comparator.STAGE,
        gate.STAGE,
        config_sweep.STAGE,
        dump_reference.STAGE,
        dump_max.STAGE,
        compare.STAGE,
        bisect.STAGE,
        step_reference.STAGE,
        check_decoding.STAGE,
        validate_comparator.COMPILED,
        *max_check.STAGES,
        dump_max.COMPILED,
        dump_baseline.STAGE,
        compare_baseline.STAGE,
        compare.COMPILED,
        bisect.COMPILED,
        isolate_op.STAGE,
        serve_check.STAGE,
        count_costs.STAGE,
        time_ops.STAGE,
        time_server.STAGE,
    )
}
# A sweep reaches no verdict, so it takes no other stage.
OF_A_SWEEP = ("preflight", "check_reference", "validate_comparator", "gate", "config_sweep")
