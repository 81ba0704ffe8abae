"""What all configs share, and how one is read. Each role's own keys are in its `config.py`."""
