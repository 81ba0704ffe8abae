"""Runs policies in worlds, measures them and draws the results."""
