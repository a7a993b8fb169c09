"""Which sites are at fault."""
