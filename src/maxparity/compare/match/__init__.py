"""Which of the candidate's taps and weights is which of the reference's."""
