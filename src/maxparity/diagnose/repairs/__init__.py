"""Changes one op of the traced graph at a time, to find what makes a faulty site agree."""
