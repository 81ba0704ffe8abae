"""The manager batches requests into rounds, grants passes with each server's score, and learns from noised blocks."""
