"""Checks of the product's claims: the round logs, the noise, and the guarantees under faults."""
