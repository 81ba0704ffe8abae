"""A site's folder: its keys, its register of agents, and the files that it writes for them and for its broker."""

from hushmatch.agents.site.names import MAIN_ZONE, require_name
from hushmatch.agents.site.register import Enrolled
from hushmatch.agents.site.site import Site

__all__ = ["MAIN_ZONE", "Enrolled", "Site", "require_name"]
