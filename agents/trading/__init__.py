"""The data market: buyers, sellers and their platform."""
