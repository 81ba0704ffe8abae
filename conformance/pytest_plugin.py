"""The `hushmatch_site` fixture. Installing hushmatch makes it available wherever pytest-asyncio is installed too."""

from collections.abc import AsyncIterator
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hushmatch.lab.testbed import MemorySite

if find_spec("pytest_asyncio"):  # pytest loads this file in every project that has hushmatch installed.
    import pytest_asyncio

    @pytest_asyncio.fixture
    async def hushmatch_site() -> AsyncIterator[MemorySite]:
        """A site in memory, whose `supplier`, `device`, `seller`, `buyer` and `agent` methods start real agents.

        Its keys and noise are seeded, so that a test of what is learned does not pass or fail by chance.
        """
        from hushmatch.lab.testbed import MemorySite

        async with MemorySite(seed=0) as site:
            yield site
