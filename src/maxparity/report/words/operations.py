"""The words for evidence about single operations and lines."""
