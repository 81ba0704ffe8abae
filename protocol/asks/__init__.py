"""How users' own agents ask each other. `table.py` shows one ask from both ends."""
