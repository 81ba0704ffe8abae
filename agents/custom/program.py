"""Makes a user's own agent for `hushmatch run`, from the class that its config names."""

import inspect

from hushmatch.agents.custom.config import CustomConfig
from hushmatch.agents.custom.facade import Agent
from hushmatch.agents.errors import ConfigError
from hushmatch.agents.runtime import user_code


def class_of(config: CustomConfig) -> type[Agent]:
    if not config.agent_class:
        raise ConfigError(
            f'{config.source}: class: `run` needs one; add a line such as  class = "meters:Meter"  above [broker]'
        )
    found = user_code.resolve(config, "class", config.agent_class)
    if not (isinstance(found, type) and issubclass(found, Agent)):
        raise ConfigError(f"{config.source}: class: {config.agent_class} is not a subclass of hushmatch.agents.Agent")
    return found


def agent_of(config: CustomConfig) -> Agent:
    """The class is given the config's path, as a program would give it."""
    found = class_of(config)
    try:
        inspect.signature(found).bind(config.source)
    except TypeError as error:
        raise ConfigError(
            f"{config.source}: class: `run` gives {found.__name__} only the config's path: {error}"
        ) from None
    return found(config.source)
