"""The parts of a model that its input picks from: rows of embeddings, and experts."""

from maxparity.records.base import Record


class Tables(Record):
    """What a dump must know of them. With the defaults it forces no token through any."""

    vocabulary: int = 0  # the logits that are compared; a candidate's further ones are padding
    rows: int = 0  # of the embedding, that an id can pick
    reserved: list[int] = []  # ids that are no text, such as the placeholder of an image
    lookup_length: int = 0  # of a pass through the embeddings, which covers any learned positions
    experts: int = 0  # in each mixture
    steered_length: int = 0  # of a pass whose tokens are steered to them
