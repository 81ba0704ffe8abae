"""Noise, budgets, stable matching and the learning policies. Nothing here does I/O.

Only the policies need numpy. Import them from `offload_policy` and `trade_policy`, so that a device never loads it.
"""

from hushmatch.mechanisms.matching import stable_match

__all__ = ["stable_match"]
