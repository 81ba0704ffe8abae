"""Runs the benchmarks named, or all but the long ones. Each measures both of its sides in the same run."""

import os
import sys

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import agreement
import algorithms
import asks
import commands
import crowd
import distance
import enrolling
import footprint
import joining
import learning
import links
import offloading
import recovery
import trading
import workers

from hushmatch.cli.terminal import allow_many_connections

CASES = {
    "mango": offloading.against_mango,
    "asks": asks.against_mango,
    "celery": workers.against_celery,
    "fleet": offloading.fleet,
    "hub": distance.on_the_hub,
    "edge": distance.on_an_edge,
    "suppliers": offloading.many_suppliers,
    "large": offloading.large_task,
    "trading": trading.rounds,
    "matching": algorithms.against_matching,
    "footprint": footprint.device,
}
LONG_CASES = {
    "crowd": crowd.manager_load,
    "sellers": trading.crowd,
    "failover": trading.failover,
    "links": links.slow_links,
    "idle": links.idle,
    "bystander": links.in_a_market,
    "enrolling": enrolling.on_a_large_site,
    "joining": joining.by_link,
    "recovery": recovery.backups_and_pruning,
    "soak": footprint.soak,
    "commands": commands.every_command,
    "learning": learning.shares,
    "tracks": learning.tracks,
    "agreement": agreement.judging,
    "bandit": algorithms.against_vowpal_wabbit,
    "cost": learning.cost_of_privacy,
}

if __name__ == "__main__":
    allow_many_connections()
    if unknown := set(sys.argv[1:]) - {*CASES, *LONG_CASES}:
        sys.exit(f"there is no case {unknown.pop()}; the cases are {', '.join([*CASES, *LONG_CASES])}")
    for name in sys.argv[1:] or CASES:
        print(f"\n== {name}", flush=True)
        (CASES | LONG_CASES)[name]()
