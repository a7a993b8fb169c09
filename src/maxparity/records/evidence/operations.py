"""Evidence about single operations of the candidate, and about the lines that make them."""

OPERATION = "operation"
PLAIN = 3  # the most oddness of a change that someone is likely to have meant
