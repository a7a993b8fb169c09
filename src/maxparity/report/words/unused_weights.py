"""Words for the weights that no probe uses."""

import math

from maxparity.records.evidence.unused_weights import OfWeights, WeightFault
from maxparity.report.words.remarks import add_faults, add_sentences

add_sentences(
    {
        OfWeights.UNUSED_WEIGHTS_WRONG: "Weights that no probe uses are wrong at {sites:sites}.",
        OfWeights.ALL_EXERCISED: "Tokens went through every row of the embeddings, and every "
        "expert.",
        OfWeights.REST_AUDITED: "What no token reached in {sites:sites} holds the checkpoint's "
        "values.",
        OfWeights.EXERCISED_AFTER_THE_FIX: "The weights of {sites:sites} are exercised once its "
        "fault is fixed.",
        OfWeights.LAYOUT_UNREADABLE: "Tokens could not be forced through every part of "
        "{sites:sites}, and the candidate holds the rest in a layout that the weights audit "
        "cannot read. Let the graph be traced, choose experts with a top-k, and mark the choice "
        "and the embedding's output with tap().",
        OfWeights.EVERY_LAYER_ADAPTED: "The adapter gives each of the model's {layers} layers its "
        "own tensors.",
        OfWeights.ADAPTER_UNCHECKED: "The weight adapter could not be checked on the later "
        "layers. {reason}\nCheck the whole model.",
        OfWeights.ADAPTER_UNTRACED: "Only a port whose graph is traced has that check.",
        OfWeights.ADAPTER_RAISES: "It raises {error}",
        OfWeights.ADAPTER_COMPUTES: "It computes {name} otherwise than {early}, which may be "
        "right or wrong.",
        OfWeights.LAYERS_UNSEEDED: "No seeded layer has the tensors of {sites:sites}.",
    }
)


def _rows(values: str) -> tuple[str, str]:
    return (
        f"The candidate binds {values} "
        "in {count} of the {total} {unit} of {weight} ({wrong:some}); the others are right. No "
        "probe shows it.",
        "Correct that in the weight adapter.",
    )


def _lookups(where: str) -> tuple[str, str]:
    return (
        "With every token id run through the embeddings, {tap} differs from the reference's "
        f"{where}. It is right on the probes.",
        "Compare those rows of the table with the checkpoint's, and check how it is indexed.",
    )


def _later_layers(does: str) -> tuple[str, str]:
    return (
        "Given the names of all {layers} layers, the weight adapter "
        f"{does}. "
        "It misplaces {tensors} of the layers' tensors.",
        "Take each layer's number whole from its name, and compare such numbers as integers.",
    )


def _steered(tap: str, error: float | str, limit: float, bad: int, tokens: int) -> str:
    size = f"by {error:.2g}" if math.isfinite(float(error)) else "wholly"
    return (
        f"With tokens sent through every expert, the reference differs from the candidate {size} "
        f"at {tap}, where noise allows {limit:.1e}. {bad} of {tokens} tokens fail there, and none "
        "of the probes' does."
    )


add_faults(
    {
        WeightFault.ROWS_DIFFER: _rows("other values than the checkpoint's"),
        WeightFault.ROWS_ARE_ZERO: _rows("zeros"),
        WeightFault.ROWS_NOT_FINITE: _rows("values that are not finite"),
        WeightFault.WRONG_AT_IDS: _lookups("for {count} token ids ({ids:some})"),
        WeightFault.WRONG_AT_POSITIONS: _lookups("at {count} positions ({positions:some})"),
        WeightFault.WRONG_AT_IDS_OR_POSITIONS: _lookups(
            "for {count} token ids ({ids:some}), which stood at the positions {positions:some}"
        ),
        WeightFault.WRONG_WHEN_STEERED: (_steered, "Compare its code with the reference's."),
        WeightFault.WRONG_IN_EXPERTS: (
            "{steered} They fail most often in the experts {experts:some}.",
            "Check how the adapter lays out those experts, and how the graph picks their weights.",
        ),
        WeightFault.WRONG_ACTIVATION_SCALE: (
            "The candidate {does}. A wrong scale clips or loses values on text that has other "
            "sizes than the probes.",
            "Bind each module's own scale in the weight adapter, and pass it on unchanged. "
            "Modules that share one input take the largest of theirs.",
        ),
        WeightFault.LAYER_MISSING: _later_layers("gives no {name}"),
        WeightFault.LAYER_FROM_ANOTHER: _later_layers(
            "fills {name} from layer {holds} of the checkpoint"
        ),
        WeightFault.LAYER_MISNAMED: _later_layers("calls {name} by the name {found_as}"),
    }
)
