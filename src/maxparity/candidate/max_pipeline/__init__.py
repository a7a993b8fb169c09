"""MAX's own pipeline with taps in it, whether its graph is evaluated or compiled."""
