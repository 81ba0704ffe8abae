"""One round, from both sides. These rows are what runs, and the specification is drawn from them."""

from hushmatch.protocol.state_machine import Step

# A coordinator has one state. A voter has one for each record, and every record starts as "unseen".
ROUND = [
    # When all goes well, a round takes these steps in this order. A roll call comes first only where the market needs
    # to know who is awake, as in paced trading.
    Step("coordinator", "collecting", "the market wants a roll call", ["nudge those that it names"], "calling"),
    Step("coordinator", "calling", "all answered, or time is up", ["close the call"], "collecting"),
    Step("coordinator", "collecting", "the market has a record", ["send Proposal"], "proposed"),
    Step("voter", "unseen", "Proposal passes its check", ["remember it", "send Ack"], "checked"),
    Step("coordinator", "proposed", "the last Ack", ["store and send Commit", "tell the market"], "collecting"),
    Step("voter", "checked", "Commit", ["act on it"], "committed"),
    # A voter disagrees, leaves, or has no part in the record.
    Step("voter", "unseen", "Proposal fails its check", ["send Refusal"], "unseen"),
    Step("voter", "unseen", "Commit", [], "unseen"),
    Step("coordinator", "proposed", "a Refusal or a departure", ["abandon it and back that voter off"], "collecting"),
    Step("coordinator", "overdue", "a Refusal or a departure", ["abandon it and back that voter off"], "collecting"),
    # The term ends, and nobody is to blame.
    Step("coordinator", "calling", "its term ends", [], "collecting"),
    Step("coordinator", "proposed", "its term ends", ["abandon it"], "collecting"),
    Step("coordinator", "overdue", "its term ends", ["abandon it"], "collecting"),
    # Messages come twice.
    Step("voter", "checked", "Proposal again", ["send Ack"], "checked"),
    Step("voter", "committed", "Proposal again", [], "committed"),
    Step("voter", "committed", "Commit", [], "committed"),
    # A voter is silent. The coordinator blames nobody until a probe shows that its own link works.
    Step("coordinator", "proposed", "a while with no Ack", ["probe its link"], "proposed"),
    Step("coordinator", "proposed", "the probe returns", ["repeat Proposal"], "proposed"),
    Step("coordinator", "proposed", "the deadline", ["probe its link"], "overdue"),
    Step("coordinator", "overdue", "a while with no Ack", ["probe its link"], "overdue"),
    Step("coordinator", "overdue", "the last Ack", ["store and send Commit", "tell the market"], "collecting"),
    Step("coordinator", "overdue", "the probe returns", ["abandon it and back the silent off"], "collecting"),
    Step("coordinator", "overdue", "a needed voter is moving data", ["restart the deadline"], "proposed"),
    Step(
        "coordinator", "proposed", "its link was down or slow", ["restart the deadline", "repeat Proposal"], "proposed"
    ),
    Step(
        "coordinator", "overdue", "its link was down or slow", ["restart the deadline", "repeat Proposal"], "proposed"
    ),
]
