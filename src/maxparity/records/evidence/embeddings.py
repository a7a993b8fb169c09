"""Evidence about an encoder past its layers: its pooling, its batches and its token ids."""

from enum import auto

from maxparity.records.evidence.serving import ServingFault
from maxparity.records.remarks import RemarkKind
from maxparity.records.verdict import VerdictName


class Embedding(RemarkKind):
    EMBEDDINGS_AGREE = auto()
    MIXED_BATCHES_AGREE = auto()
    TEXT_IDS_AGREE = auto()
    LONGEST_TEXT = auto()
    LONGEST_TEXT_FALLS_SHORT = auto()
    POOLING_NOT_COMPUTED = auto()
    TOKENIZER_RAISES = auto()
    TOKENIZER_GIVES = auto()
    # What a `WrongEmbedding` has seen
    UNKNOWN_POOLING = auto()
    WRONG_LENGTH = auto()
    OTHER_POOLING = auto()
    NOT_NORMALISED = auto()
    NORMALISED = auto()
    DIFFERS_IN_BATCH = auto()
    EMBEDDINGS_REQUEST_FAILS = auto()
    NOT_TRUNCATED = auto()
    OTHER_TEXT_IDS = auto()


class WrongEmbedding(ServingFault):
    is_of_the_compiler: bool = False  # the traced graph is right

    @property
    def verdict(self) -> VerdictName:
        if self.is_of_the_compiler:
            return "graph"
        return "decode_state" if self.topic == "mixed_batch" else "harness"

    @property
    def explains(self) -> bool:
        unknown = (Embedding.UNKNOWN_POOLING, Embedding.WRONG_LENGTH)
        return self.repeats and self.seen.kind not in unknown
