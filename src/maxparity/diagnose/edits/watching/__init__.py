"""What is learnt from one run of the port's Python: statements, values and their flow."""
