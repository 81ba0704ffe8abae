"""Varies who is compared with whom, while little is known.

Under `Agreement` a score depends on the company. A policy that keeps whoever scores well, and replaces one seller at a
time, can gather sellers that are wrong alike and never leave them. In mixed company the majority scores best.
"""

import math

import numpy as np

from hushmatch.mechanisms.channel_design import Array

MIXED_ROUNDS = 100
LEADERS_PER_PLACE = 3  # Mixing all of a large market would spread its scores too thinly to fill any block.


def shuffle_leaders(indices: Array, places: int, rng: np.random.Generator) -> None:
    """Deal one task's highest indices out again among the sellers that hold them. −inf stays where it is."""
    leaders = np.argsort(-indices)[: LEADERS_PER_PLACE * places]
    leaders = leaders[indices[leaders] > -math.inf]
    indices[leaders] = rng.permutation(indices[leaders])
