"""The steps of serve_check that are the same for both back ends."""
