"""The device asks for servers under a noised label, checks its entry in each round, and sends its tasks."""
