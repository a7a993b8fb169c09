"""Words for the weights that no probe uses."""

import math

from maxparity.diagnose.rank import Conclusion
from maxparity.records.evidence.unused_weights import (
    AlsoShown,
    Indices,
    LayerMisplaced,
    OfWeights,
    WrongActivationScale,
    WrongLookups,
    WrongRows,
    WrongSteered,
)
from maxparity.report.words.registry import Words, describe
from maxparity.report.words.remarks import add_sentences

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
_BOUND = {
    "weight_values": "other values than the checkpoint's",
    "weight_missing": "zeros",
    "non_finite_weight": "values that are not finite",
}


def _listed(indices: Indices) -> str:
    first = ", ".join(map(str, indices.first))
    return f"{first} and more" if indices.count > len(indices.first) else first


@describe.register
def _(claim: WrongRows, conclusion: Conclusion, subject: str) -> Words:
    return Words(
        f"The candidate binds {_BOUND[claim.cause]} in {claim.wrong.count} of the {claim.total} "
        f"{claim.unit} of {claim.weights[0]} ({_listed(claim.wrong)}); the others are right. No "
        "probe shows it.",
        "Correct that in the weight adapter.",
        fields={"weights": claim.weights},
    )


@describe.register
def _(claim: WrongLookups, conclusion: Conclusion, subject: str) -> Words:
    ids, positions, where = claim.ids, claim.positions, ""
    if ids:
        where = f"for {ids.count} token ids ({_listed(ids)})"
    if ids and positions:
        where += f", which stood at the positions {_listed(positions)}"
    elif positions:
        where = f"at {positions.count} positions ({_listed(positions)})"
    return Words(
        f"With every token id run through the embeddings, {claim.tap} differs from the "
        f"reference's {where}. It is right on the probes.",
        "Compare those rows of the table with the checkpoint's, and check how it is indexed.",
    )


@describe.register
def _(claim: WrongSteered, conclusion: Conclusion, subject: str) -> Words:
    size = f"by {claim.error:.2g}" if math.isfinite(claim.error) else "wholly"
    detail = (
        f"With tokens sent through every expert, the reference differs from the candidate {size} "
        f"at {claim.tap}, where noise allows {claim.limit:.1e}. {claim.bad_tokens} of "
        f"{claim.tokens} tokens fail there, and none of the probes' does."
    )
    if not claim.experts.count:
        return Words(detail, "Compare its code with the reference's.")
    return Words(
        f"{detail} They fail most often in the experts {_listed(claim.experts)}.",
        "Check how the adapter lays out those experts, and how the graph picks their weights.",
    )


@describe.register
def _(seen: AlsoShown, conclusion: Conclusion, subject: str) -> str:
    words = describe(seen.claim, conclusion, subject)
    return words if isinstance(words, str) else words.detail


@describe.register
def _(claim: WrongActivationScale, conclusion: Conclusion, subject: str) -> Words:
    return Words(
        f"The candidate {claim.does}. A wrong scale clips or loses values on text that has other "
        "sizes than the probes.",
        "Bind each module's own scale in the weight adapter, and pass it on unchanged. Modules "
        "that share one input take the largest of theirs.",
    )


@describe.register
def _(claim: LayerMisplaced, conclusion: Conclusion, subject: str) -> Words:
    does = {
        "weight_missing": f"gives no {claim.name}",
        "weight_from_other_layer": f"fills {claim.name} from layer {claim.holds} of the checkpoint",
        "weight_misplaced": f"calls {claim.name} by the name {claim.found_as}",
    }
    return Words(
        f"Given the names of all {claim.layers} layers, the weight adapter {does[claim.cause]}. "
        f"It misplaces {claim.tensors} of the layers' tensors.",
        "Take each layer's number whole from its name, and compare such numbers as integers.",
    )
