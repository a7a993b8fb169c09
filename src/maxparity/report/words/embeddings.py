"""The words for evidence about an encoder's pooling, batches and token ids."""

from collections.abc import Sequence
from typing import cast

from maxparity.diagnose.rank import Conclusion
from maxparity.records.evidence.embeddings import Embedding, WrongEmbedding
from maxparity.report.words.registry import Words, describe
from maxparity.report.words.remarks import add_sentences, sentence

_POOLINGS = {
    "mean": "the mean of the tokens",
    "cls": "the first token",
    "lasttoken": "the last token",
    "max": "the largest value of each column",
    "mean_sqrt_len_tokens": "the sum of the tokens over the root of their number",
    "weightedmean": "the mean of the tokens, weighted by position",
}
_FIXES: dict[str, str] = {
    Embedding.UNKNOWN_POOLING: "Take {pooling}, over the real tokens only.",
    Embedding.WRONG_LENGTH: "Take {pooling}, over the real tokens only.",
    Embedding.OTHER_POOLING: "Take {pooling}.",
    Embedding.NOT_NORMALISED: "Divide the embedding by its length.",
    Embedding.NORMALISED: "Return the pooled vector as it is.",
    Embedding.DIFFERS_IN_BATCH: "Mask the padding in attention and in pooling, and count "
    "positions for each text.",
    Embedding.EMBEDDINGS_REQUEST_FAILS: "Read the server's log.",
    Embedding.NOT_TRUNCATED: "Truncate to {limit} tokens, and keep the closing special token.",
    Embedding.OTHER_TEXT_IDS: "Encode the text as the model's tokenizer does, with its special "
    "tokens.",
}
_UNKNOWN = (
    "The embedding is not what any of sentence-transformers' poolings makes of the reference's "
    "token states."
)
_PROOF = "That reproduces the embeddings of all {texts} texts."
_LONGEST = "The longest probe has {tokens} tokens, and a text may have {most}."


def _pooling(modes: Sequence[str]) -> str:
    return " beside ".join(_POOLINGS[mode] for mode in modes)


def _agree(texts: int, taken: list[str], normalises: bool, is_stated: bool) -> str:
    said = f"{texts} embeddings are {_pooling(taken)}{', normalised' if normalises else ''}."
    return said if is_stated else f"{said} The checkpoint does not say which it wants."


add_sentences(
    {
        Embedding.EMBEDDINGS_AGREE: _agree,
        Embedding.MIXED_BATCHES_AGREE: "Texts of different lengths agree, up to {most} at a time.",
        Embedding.TEXT_IDS_AGREE: "{texts} texts have the reference's ids.",
        Embedding.LONGEST_TEXT: _LONGEST,
        Embedding.LONGEST_TEXT_FALLS_SHORT: _LONGEST + " Set max_args={{max_length: {most}}}, or "
        "the most that you will serve.",
        Embedding.POOLING_NOT_COMPUTED: "The embedding goes through {parts}, which maxparity does "
        "not compute.",
        Embedding.UNKNOWN_POOLING: _UNKNOWN,
        Embedding.WRONG_LENGTH: lambda probe, tokens, ratio, asked: (
            f"{_UNKNOWN} Its direction is right. For probe {probe}, of {tokens} tokens, it is "
            f"{ratio:.3g} times {_pooling(asked)}."
        ),
        Embedding.OTHER_POOLING: lambda taken, asked, texts: (
            f"The candidate takes {_pooling(taken)}; the checkpoint asks for {_pooling(asked)}. "
            + _PROOF.format(texts=texts)
        ),
        Embedding.NOT_NORMALISED: "The candidate does not normalise the embedding; modules.json "
        "asks for that. " + _PROOF,
        Embedding.NORMALISED: "The candidate normalises the embedding; modules.json does not. "
        + _PROOF,
        Embedding.DIFFERS_IN_BATCH: "The embedding of probe {probe} ({tokens} tokens) differs by "
        "{error:.2g} in a batch of {size} whose longest text has {longest}.",
        Embedding.EMBEDDINGS_REQUEST_FAILS: "/v1/embeddings fails: {error}",
        Embedding.TOKENIZER_RAISES: "On probe {probe} the tokenizer raises {error}",
        Embedding.TOKENIZER_GIVES: "On probe {probe} the tokenizer gives {count} ids, [{ids}]...",
        Embedding.NOT_TRUNCATED: "{given} sentence_bert_config.json asks to cut a text at {limit} "
        "tokens.",
        Embedding.OTHER_TEXT_IDS: "{given} The reference's gives {count}, [{ids}]...",
    }
)


@describe.register
def _wrong(fault: WrongEmbedding, conclusion: Conclusion, subject: str) -> Words:
    said, values = [sentence(fault.seen)], fault.seen.values
    pooling = _pooling(cast(list[str], values.get("asked", [])))
    fix = _FIXES[fault.seen.kind].format(pooling=pooling, **values)
    said += [f"{site} is the first to go wrong." for site in fault.sites]
    if not fault.repeats:
        said.append("It did not happen again.")
        fix = "Look for a race, or for state that an earlier request left."
    if fault.is_of_the_compiler:
        said.append("The traced graph is right, so the fault arises as MAX compiles it.")
        fix = "Report this to Modular with audit.zip. Until then, write the pooling with other ops."
    return Words(" ".join(said), fix, fields={"option": fault.cure})
