"""Who leads a market. There is no election: the later term wins, and nothing fails back."""

from hushmatch.protocol.state_machine import Step

# A coordinator starts as "listening", and a standby as "standing by". Only silence over a working link counts.
SUCCESSION = [
    Step("coordinator", "listening", "a short silence", ["begin a term"], "leading"),
    Step("coordinator", "listening", "another knows a later term", ["stand by"], "standing by"),
    Step("coordinator", "standing by", "another knows a later term", [], "standing by"),
    Step("coordinator", "listening", "a live term", ["stand by"], "standing by"),
    Step("coordinator", "standing by", "a live term", [], "standing by"),
    Step("coordinator", "standing by", "a long silence", ["take over"], "leading"),
    Step("coordinator", "leading", "a later, live term", ["end its term", "stand by"], "standing by"),
    Step("coordinator", "leading", "an earlier, live term", ["call the voters"], "leading"),
    Step("coordinator", "leading", "a Hello with a later term", ["end its term"], "listening"),
]
