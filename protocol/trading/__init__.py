"""The data market's messages, and the check that a matching is stable."""
