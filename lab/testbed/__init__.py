"""Real agents on simulated machines, for users' tests and for ours."""

from hushmatch.lab.testbed.site import MemorySite

__all__ = ["MemorySite"]
