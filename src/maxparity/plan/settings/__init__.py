"""What the user asks for: the config, sheets of cases and prompts."""
