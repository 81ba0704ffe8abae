"""Collect, propose, check, commit. `table.py` shows a whole round, and the other files carry it out."""
