"""Words for why a check or an aspect was left out, and for evidence that is one remark."""

from maxparity.diagnose.rank import Conclusion
from maxparity.records.coverage import Aspect
from maxparity.records.evidence.coverage import Gap, Noted, Reported
from maxparity.report.words.registry import Words, describe
from maxparity.report.words.remarks import FIXES, Template, add_sentences, sentence

_WITH_NO_CHECK: dict[Aspect, str] = {
    "tools": "The port names a parser of tool calls, and no check runs it.",
    "reasoning": "The port names a parser of reasoning, and no check runs it.",
    "images": "The model takes images, and no probe has one.",
    "video": "The model takes video, and no probe has any.",
    "audio": "The model takes audio, and no probe has any.",
    "lora": "LoRA is enabled, and no probe uses an adapter.",
    "speculative": "Speculative decoding is enabled, and no check follows its drafts.",
}
_GAPS: dict[Gap, Template] = {
    Gap.AFTER_A_FAULT: "It is checked once the faults found so far are fixed.",
    Gap.WAIVED: "It is waived.",
    Gap.QUOTED: "{text}",
    Gap.NO_CHECK_RAN: "No check has reached it.",
    Gap.NO_CHECK_EXISTS: lambda aspect: _WITH_NO_CHECK[aspect],
    Gap.NO_GPUS: "This host lacks the GPUs ({devices}). Run it again where they are.",
    Gap.PART_NOT_COMPILED: "Only the whole model is compiled to certify it.",
    Gap.TOLD_NOT_TO_COMPILE: "This run was told not to compile. Run the target report with "
    "compile=auto.",
    Gap.PYTORCH_NOT_TRACED: "A PyTorch candidate has no traced graph.",
    Gap.PYTORCH_NOT_SERVED: "A PyTorch candidate has no server: its tokenizer and template go "
    "unchecked.",
    Gap.ONLY_THROUGH_THE_SERVER: "With no traced graph, it is checked through the server.",
    Gap.REFERENCE_BROKEN: "The reference is broken.",
    Gap.COMPARATOR_BROKEN: "The comparison fails on the control model, {control}.",
}
add_sentences(_GAPS)


@describe.register
def _(fact: Noted, conclusion: Conclusion, subject: str) -> str:
    return sentence(fact.remark)


@describe.register
def _(claim: Reported, conclusion: Conclusion, subject: str) -> Words:
    return Words(sentence(claim.what), FIXES[claim.what.kind], fields={"weights": claim.weights})
