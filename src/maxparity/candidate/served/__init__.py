"""A candidate behind `max serve`."""
