"""Words for what the checks of whole dumps find."""

from maxparity.diagnose.rank import Conclusion
from maxparity.records.evidence.checks import (
    CheckFault,
    Isolated,
    MatchedByOrder,
    OfBaseline,
    OfLayers,
    OfOwner,
)
from maxparity.report.words.registry import Words, describe
from maxparity.report.words.remarks import add_faults, add_sentences
from maxparity.store.layout import SCRIPT

add_sentences(
    {
        OfLayers.EXTENT: "within noise of the reference at {matched} of {sublayers} sublayers on "
        "{tokens} tokens",
        OfLayers.LAYERS_AGREE: "They are {extent}.",
        OfLayers.LAYERS_DIFFER: "The candidate differs from the reference at {sites:sites}.",
        OfLayers.NOTHING_TO_REPLAY: "transformers cannot load the reference, so nothing can be "
        "replayed.",
        OfLayers.NOTHING_WITHOUT_A_COMPILE: "Nothing could be checked without a compile. {text}",
        OfLayers.SETTLED_BY_THE_COMPILE: "At {sites:sites} the compiled model decides, and not "
        "the evaluator.",
        OfLayers.OPS_UNKNOWN: "The evaluator does not know {ops}, so it cannot judge "
        "{sites:sites}.",
        OfLayers.NO_NOISE_FLOOR: "No noise floor can be measured for {scheme}, so nothing is "
        "judged.",
        OfLayers.DUMP_SPOILT: "Other token ids or an earlier request spoilt the dump of the "
        "layers.",
        OfLayers.TOO_FEW_MATCHED: "Only {matched} of {sublayers} sublayers could be matched to the "
        "reference's.",
        OfLayers.LOGITS_UNMATCHED: "The logits could not be matched to the reference's. "
        "{matched} of {sublayers} sublayers could.",
        OfLayers.SITES_TOO_NOISY: "At {sites:sites} the error is large, and the reference's own "
        "noise is too, so agreement cannot be told from a fault. Try a wider encoding.",
        OfLayers.TOO_MANY_FLIPS: "Too many choices of experts differ at {sites:sites} to call it "
        "noise.",
        OfLayers.ONLY_LOGITS_DIFFER: "No single site is at fault, yet the logits differ by more "
        "than the noise.",
        OfLayers.PADDING_WINS: "The highest logit can lie in the vocabulary's padding. Mask the "
        "padding.",
        OfLayers.HIDDEN_BY_ROUNDING: "At {sites:sites} the exact evaluation differs from the "
        "reference, and the graph holds {what} there, so a small fault cannot be told from that "
        "rounding. Keep such values in float32 until the graph casts them, and let a kernel take "
        "any type.",
        OfLayers.CAPS_UNREACHED: "No value of the miniature reaches {caps}, so a port could leave "
        "that out. Check real weights with layers=N.",
        OfLayers.TWO_RESULTS: "The same request gave two results.",
        OfLayers.MAX_CHECK_FIRES: "MAX's {name} fires on the compiled model.",
        OfLayers.MAX_NAMES_OP: lambda op: f"Op: {op or 'MAX names none'}",
        OfLayers.MAX_NAMES_LINE: lambda line: f"Python line: {line or 'MAX names none'}",
        OfBaseline.BASELINE_UNMATCHED: "The candidate could not be compared with the reference "
        "({name}). No layer of the reference could be matched.",
        OfBaseline.BASELINE_DIFFERS: "The candidate first differs from the reference ({name}) at "
        "{site}.",
        OfBaseline.BASELINE_SHARES_THE_FAULT: "The candidate agrees with the reference ({name}), "
        "and both differ from the Hugging Face model.",
        OfBaseline.ONLY_A_BASELINE: "The layers match; decoding and serving need a Hugging Face "
        "model to be checked.",
        OfOwner.STOCK_ARCHITECTURE: "The architecture is MAX's own, with no code of yours.",
        OfOwner.CONTROL_FAILS_THERE: "Stock MAX fails at this kind of site on the control too, so "
        "the fault may be MAX's.",
        OfOwner.ONLY_WHEN_COMPILED: "The traced graph agrees with the reference here, so the "
        "fault arises in the compile.",
    }
)
add_faults(
    {
        CheckFault.UNREPEATABLE: (
            "A probe run again after the others differs, first at {tap}.",
            "Look for state left by an earlier request, a race, or a read of uninitialised memory.",
        ),
        CheckFault.FIRST_DIFFERENCE: (
            "{tap} is the first tap that differs, by {error:.2g} where {limit:.1e} is allowed. "
            "Without a replay, it may only inherit that, and later faults are hidden.",
            "Compare the two sides' code and weights at that site.",
        ),
        CheckFault.FALSE_CLIFF: ("{text}", "Leave the port alone, and dump again."),
        CheckFault.NAN_CHECK: (
            "MAX reports: {text}",
            "Look at that op's inputs and weights, for an overflow or a division by zero.",
        ),
        CheckFault.UNINITIALIZED_READ_CHECK: (
            "MAX reports: {text}",
            "Find the buffer that this op reads, and write it before the read.",
        ),
        CheckFault.REFERENCE_PROBLEM: (
            "{text}",
            "Make the checkpoint work in transformers, or set 'reference' to one that does.",
        ),
        CheckFault.COMPARATOR_PROBLEM: (
            "{name}: {text}",
            "Leave the port alone. Check that 'control_model' is one that MAX serves correctly, "
            "and that MAX is the pinned version; if both hold, report this with audit.zip.",
        ),
    }
)


@describe.register
def _(match: MatchedByOrder, conclusion: Conclusion, subject: str) -> Words | str:
    if conclusion.status == "confirmed" or match.site != conclusion.sites[0]:
        return Words()
    return f"{match.site} was matched to {match.candidate} by order alone. Check that."


@describe.register
def _(found: Isolated, conclusion: Conclusion, subject: str) -> Words | str:
    if found.ops is None:
        return f"The ops of {found.site} could not be compiled apart."
    if found.op is None:
        return (
            f"Compiled apart, each of the {found.ops} ops of {found.site} is right. That points "
            "at their fusion, or at code of the port that behaves otherwise when it is compiled."
        )
    seen = (
        f"Compiled alone, MAX's op {found.op} is off by {found.error:.2g}, where noise allows "
        f"{found.limit:.1e}. {SCRIPT}/one_op.py shows that with no model and no port."
    )
    fix = f"Leave the port alone, and send Modular the folder {SCRIPT}/ beside this report."
    return Words(fix=fix, evidence=[seen], fields={"owner": "max"})
