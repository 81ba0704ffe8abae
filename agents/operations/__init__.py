"""What the commands do with a config: run it, test it, and read its accounts."""
