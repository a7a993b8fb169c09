"""Changes one op of a traced graph at a time, to find what makes a faulty site agree."""
