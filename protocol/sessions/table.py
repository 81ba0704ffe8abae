"""A member's session, from its first `Hello` to its `Goodbye`."""

from hushmatch.protocol.state_machine import Step

SESSION = [
    Step("member", "greeting", "time to speak", ["send Hello"], "greeting"),
    Step("member", "greeting", "Welcome with its nonce", ["tell the market", "send Heartbeat"], "joined"),
    Step("member", "joined", "time to speak", ["send Heartbeat"], "joined"),
    Step("member", "joined", "rejoin notice, or silence", ["start over"], "greeting"),
    Step("member", "joined", "leaving", ["send Goodbye"], "left"),
    Step("member", "greeting", "leaving", [], "left"),
]
