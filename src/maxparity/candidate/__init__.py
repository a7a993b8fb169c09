"""The MAX side. No other package imports `max`."""
