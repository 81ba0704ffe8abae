"""The worlds that policies are simulated in: generated ones, and those read from users' files."""
