"""A member's session with its coordinator, from both ends."""
