"""Work that several stages share."""
