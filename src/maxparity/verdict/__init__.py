"""From a run's results to a table of rows, and from that table to the decision.

The functions are pure, and write no sentence.
"""
