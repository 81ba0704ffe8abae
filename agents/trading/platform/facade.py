"""`Platform`, as programs use it."""

from functools import partial
from typing import cast

from hushmatch.agents.config.file import ConfigSource, load_config
from hushmatch.agents.runtime.facade import Facade
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.trading.platform.config import PlatformConfig
from hushmatch.agents.trading.platform.parts import PlatformParts


class Platform(Facade[PlatformParts]):
    """Coordinates a zone's data market."""

    def __init__(self, config: ConfigSource, *, host: Host | None = None) -> None:
        checked = cast(PlatformConfig, load_config(config, "platform"))
        super().__init__(checked, host, partial(PlatformParts, checked))
