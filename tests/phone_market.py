"""A site for phones: Mosquitto, a platform, a portal behind a network that can fail, and buyers in Python."""

import contextlib
import csv
import io
import threading
from collections import Counter

from rig import cli, listening, wait_until

from hushmatch.agents import Buyer, Task
from hushmatch.agents.errors import Stopped
from hushmatch.agents.runtime.portal import Portal
from hushmatch.agents.site.invitations import Invitations
from hushmatch.agents.site.register import write_register
from hushmatch.broker.embedded import free_port
from hushmatch.broker.lines import Line
from hushmatch.lab.testbed.relay import Relay


def task(name, price=1, sellers=1, times=100, **params):
    """It waits long enough for a phone that loses its network on a busy machine."""
    return Task(name, params, sellers=sellers, price=price, max_spend=price * sellers * times, deliver_within_s=240)


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


class Market(contextlib.ExitStack):
    def __init__(self, processes):
        super().__init__()
        self.site, port = processes.site(scheme="mqtts", interval=0.5), free_port()
        self.platform = processes.hushmatch("run", self.site.path("platform"))
        processes.hushmatch("portal", self.site.folder, "--port", port)
        wait_until(lambda: listening(port), 60, "the portal's listening")
        self._loop = self.enter_context(contextlib.closing(Portal("network")))
        self._relay = self._loop.call(Relay(port, Line()).__aenter__)
        self.callback(self._loop.call, self._relay.__aexit__)
        self.url, self.invitations = f"http://127.0.0.1:{self._relay.port}", Invitations(self.site)

    def link(self, role="seller", **options):
        return self.invitations.make(role, self.url, **options)[1].text()

    def revoke(self, name):
        cli("revoke", self.site.folder, name)

    def forget(self, name):
        """As a restore from an older backup would."""
        with self.site.locked():
            write_register(self.site.folder, [agent for agent in self.site.register() if agent.name != name])

    def slow_uplink(self, bits_per_s):
        self._relay.line.up.bits_per_s = bits_per_s

    def lose_network(self):
        self._relay.refusing = True
        self._loop.call(self._relay.cut)

    def mend_network(self):
        self._relay.line, self._relay.refusing = Line(), False


class Shop(contextlib.ExitStack):
    """A buyer, and all that it has been delivered."""

    def __init__(self, market, name):
        super().__init__()
        [self._config] = market.site.enroll("buyer", [name])
        self._buyer, self.deliveries = self.enter_context(Buyer(self._config)), []

    def buy(self, *tasks):
        def take(deliveries):
            with contextlib.suppress(Stopped):
                for delivery in deliveries:
                    self.deliveries.append(delivery)

        threading.Thread(target=take, args=[self._buyer.buy(*tasks)], daemon=True).start()

    def data(self, name):
        return [delivery.data for delivery in self.deliveries if delivery.task.name == name]

    def receives(self, name, count=1):
        wait_until(lambda: len(self.data(name)) >= count, 90, f"the delivery of {count} of {name}")
        return self.data(name)

    def receipts(self, seller):
        """How many it has for each round, task and amount."""
        rows = rows_of(cli("receipts", self._config).out)
        return Counter((int(r["round"]), r["task"], float(r["amount"])) for r in rows if r["payee"] == seller)
