"""The reference in the candidate's arithmetic, from which the noise floor is measured."""
