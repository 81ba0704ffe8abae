"""`Manager`, as programs use it."""

from functools import partial
from typing import cast

from hushmatch.agents.config.file import ConfigSource, load_config
from hushmatch.agents.offloading.manager.config import ManagerConfig
from hushmatch.agents.offloading.manager.parts import ManagerParts
from hushmatch.agents.runtime.facade import Facade
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.user_code import policy_class
from hushmatch.mechanisms.offload_policy import OffloadPolicy
from hushmatch.mechanisms.policies import OFFLOAD_POLICIES


class Manager(Facade[ManagerParts]):
    """Coordinates a zone's offloading market."""

    def __init__(self, config: ConfigSource, *, host: Host | None = None) -> None:
        checked = cast(ManagerConfig, load_config(config, "manager"))
        policy = policy_class(checked, checked.policy, OFFLOAD_POLICIES, OffloadPolicy)
        super().__init__(checked, host, partial(ManagerParts, checked, policy))
