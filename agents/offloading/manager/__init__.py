"""The manager batches requests into rounds, scores servers for each label, and learns from noised blocks."""
