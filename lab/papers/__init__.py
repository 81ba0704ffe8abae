"""The two papers' experiments, by the name that `hushmatch reproduce` takes."""

from hushmatch.lab.papers.dps_cb import DPS_CB
from hushmatch.lab.papers.epco import EPCO
from hushmatch.lab.papers.paper import Paper

PAPERS: dict[str, Paper] = {"epco": EPCO, "dps-cb": DPS_CB}
