"""The seller ranks tasks, checks that each matching is stable as far as it is concerned, and delivers data."""
