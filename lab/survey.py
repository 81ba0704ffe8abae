"""The demo's second buyer, which buys what a visitor's browser can collect."""

import logging
from collections.abc import Callable

from hushmatch.agents import Buyer, Delivery, Task
from hushmatch.agents.site import Site

QUESTION = {"text": "What is the weather like where you are?", "choices": ["Sunny", "Cloudy", "Wet"]}
TASKS = (
    Task("question", QUESTION, price=0.25, max_spend=1000, every_s=5),
    Task("photo", {"prompt": "The view from your window"}, price=1, max_spend=1000, every_s=5),
    Task("sound_level", price=0.05, max_spend=1000, every_s=5),
    Task("position", price=0.1, max_spend=1000, every_s=30),
)


async def survey(site: Site, say: Callable[[str], None]) -> None:
    # Until a visitor comes, each task would be reported as unsold.
    logging.getLogger("hushmatch.buyer").addFilter(lambda record: getattr(record, "agent", None) != "survey")
    async with Buyer(site.enroll("buyer", ["survey"])[0]) as buyer:
        async for delivery in buyer.buy(*TASKS):
            say(f"The survey has bought {delivery.task.name} from {delivery.seller}: {_shown(delivery)}")
            await delivery.rate(1)


def _shown(delivery: Delivery) -> str:
    return f"{len(delivery.data):,} bytes" if isinstance(delivery.data, bytes) else repr(delivery.data)[:200]
