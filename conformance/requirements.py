"""Every requirement of the protocol. The specification's tables and the kit's reports are both made from this list."""

from dataclasses import dataclass

VOTERS = ("supplier", "buyer", "seller")
MEMBERS = ("device", *VOTERS)
COORDINATORS = ("manager", "platform")
AGENTS = (*MEMBERS, *COORDINATORS)
SENDERS, RECEIVERS = ("device", "supplier", "seller"), ("device", "supplier", "buyer")


@dataclass(frozen=True)
class Requirement:
    id: str
    roles: tuple[str, ...]
    text: str
    on_the_wire: bool = True  # The kit can judge only what shows on the wire.


def _each(roles: tuple[str, ...], on_the_wire: bool = True, **texts: str) -> list[Requirement]:
    return [Requirement(id.replace("_", "-"), roles, text, on_the_wire) for id, text in texts.items()]


_ALL = [
    *_each(
        AGENTS,
        ENV_1="Publish only valid envelopes, with your own credential, on your own topics, along each "
        "message's routes.",
        ENV_2="Drop malformed, oversized and forged envelopes, and keep working.",
        ENV_3="Drop envelopes whose credential your site did not sign.",
    ),
    *_each(
        AGENTS,
        False,
        ENV_4="Drop envelopes from revoked keys, and keep the newest revocations across restarts.",
        ENV_5="Store whatever a message commits you to before you send it.",
        ENV_6="Reconnect and subscribe again whenever the link breaks.",
    ),
    *_each(
        AGENTS,
        LNK_1="Stamp each sealed envelope one higher than the last on its path, from a random start, and echo the "
        "last stamp that you heard there.",
        LNK_2="Answer an `Echo` that is `wanted` at once, with one that is not.",
        LNK_3="Publish no payload above `max_message_bytes` less `PACKET_HEAD_BYTES`.",
        LNK_4="Put an envelope together from its fragments, in whatever order and however often they come.",
    ),
    *_each(
        RECEIVERS,
        LNK_5="Confirm a chunk of more than `PROMPT_BYTES` at once, with an `Echo`.",
        LNK_6="Take chunks of any length in any order, and after a gap in the stamps `Fetch` exactly what you lack.",
    ),
    *_each(
        SENDERS,
        LNK_7="Send a payload's chunks unasked. Until an echo confirms one on that path, send none above "
        "`LEAST_CHUNK_BYTES`, and start none beyond `FIRST_WINDOW_BYTES`.",
        LNK_8="Repeat no byte of a payload that may be on its way, whatever is asked and however long it takes.",
        LNK_9="Send again what a `Fetch` lacks and its echo has passed, and nothing that has come.",
    ),
    *_each(
        AGENTS,
        False,
        LNK_10="Keep no more on its way than the link delivers in a round trip and a short queue.",
        LNK_11="Reconnect when your link goes silent while you wait for something, but not because it is slow.",
    ),
    *_each(
        MEMBERS,
        SES_1="Repeat `Hello` until you are welcomed: at least every 2 s for the first 10 s, and then at least "
        "once a minute.",
        SES_2="Ignore a `Welcome` that does not repeat your nonce.",
        SES_3="Put your session, and a serial number higher than the last, in every sealed envelope to your "
        "coordinator.",
        SES_4="On a `rejoin` notice for your session, say `Hello` again.",
        SES_12="Connect with a will: the byte 0xC0, on your topic to your coordinator.",
        SES_13="Answer your coordinator's `Echo` that is `wanted` with a `Heartbeat` too.",
        SES_16="Send the newest revocations from any `View` to a coordinator whose `Welcome` names an older version.",
    ),
    *_each(
        VOTERS,
        SES_5="Send your standing input on joining and on a `resend` notice.",
        SES_6="Send a `Heartbeat` on joining, and answer a `Call` with one.",
        SES_11="With no work and no news, at least double each gap between heartbeats, up to `IDLE_HEARTBEAT_S`, and "
        "publish nothing else.",
    ),
    *_each(
        COORDINATORS,
        SES_7="Answer `Hello` with `Welcome`, or with a `version` notice if you share no version.",
        SES_8="Answer an envelope of a session that you did not open with a `rejoin` notice.",
        SES_9="Drop an envelope whose serial number is not higher than the last of its session.",
        SES_14="Broadcast a `Call` when you start.",
        SES_15="On a member's will, send it an `Echo` that is `wanted`, and keep its session if it answers.",
        SES_17="Adopt the site's revocations from a member if they are newer than yours.",
    ),
    *_each(
        MEMBERS,
        False,
        SES_10="Stop on a `revoked` notice, a `version` notice, or a `superseded` notice for your session.",
    ),
    *_each(
        VOTERS,
        RND_1="Acknowledge a right proposal, with a valid signature, and again if it comes again.",
        RND_2="Never acknowledge a proposal that does not match its header.",
        RND_3="Never acknowledge a proposal that alters your own input.",
        RND_4="Never acknowledge a proposal whose outcome fails your check.",
        RND_5="Act only on a record that you acknowledged and whose commit you have verified.",
    ),
    *_each(MEMBERS, RND_6="On seeing two commits that cannot belong to one history of one term, keep both and stop."),
    *_each(
        COORDINATORS,
        RND_7="Propose records that hold the inputs as they were sent, have the right outcome, and extend the chain.",
        RND_8="Commit a record when every voter has validly acknowledged it, and not before.",
        RND_9="Leave a voter that misses the deadline out of the next attempt.",
    ),
    *_each(COORDINATORS, False, RND_10="Never sign two commits for one round of one term, whatever crashes."),
    *_each(
        MEMBERS,
        TRM_1="Put in each `Hello` the signed term of the last `Welcome` that you took, and your last commit.",
        TRM_2="Ignore a `Welcome` whose term its sender did not sign, or is earlier than your last under that key.",
        TRM_3="Go on when a later term repeats the rounds of an earlier one.",
    ),
    *_each(VOTERS, TRM_4="Acknowledge only proposals of the term that you follow."),
    *_each(("buyer", "seller"), TRM_5="Make no match of a commit that comes after you have left its term."),
    *_each(
        VOTERS, TRM_6="Act on a commit that comes ahead of a later term's `Welcome`, and finish that work after it."
    ),
    *_each(
        COORDINATORS,
        TRM_7="Sign your term in each `Welcome`, and put it and its first round in each header.",
        TRM_8="On a `Hello` with a later term that your key signed, welcome nobody until you lead a higher number.",
        TRM_9="Until your term has a record, go on from any higher round whose commit a `Hello` shows.",
        TRM_10="Send a voter the last commit that it voted on before your term, ahead of the `Welcome`, if its "
        "`Hello` shows another.",
    ),
    *_each(MEMBERS, False, TRM_11="Keep the term that you follow across restarts."),
    *_each(
        COORDINATORS,
        False,
        TRM_12="Begin a term with a new random id each time you lead, and stand by when a later term is live.",
    ),
    *_each(
        ("device", "buyer"),
        TAL_1="State in a `Tally` what you have spent under a cap. Repeat it, at first within 2 s, until it is sent "
        "back, and again after a `Welcome` that has less.",
        TAL_2="Count a total in `Welcome.tally` as spent if it is above your own.",
    ),
    *_each(
        COORDINATORS,
        TAL_3="Send stated totals back in a `Tally`, and put the highest of each in that member's `Welcome`.",
    ),
    *_each(
        ("device",),
        DEV_1="Use no table that is too sharp for your ε, has unequal rows, or is for another grid.",
        DEV_2="Draw each fresh label with the probabilities that the table gives your cell.",
        DEV_3="Repeat an unanswered request unchanged, at least every 2 s, for as long as you wait for it.",
        DEV_4="Use no pass unless its proof leads to a commit that the manager signed.",
        DEV_5="Send each task to a server of its pass, with its ticket, under a new id at or above your floor.",
        DEV_6="Poll a supplier that has not answered, and move the task only after five silent polls.",
        DEV_7="Treat `busy` as final for an attempt: send the task again only under a new id.",
        DEV_12="After a `Failure` whose `again` is `never`, send the task to no server.",
        DEV_13="Give each task a job id of its own, keep it in every attempt, and count in `tries` the attempts that "
        "may have started.",
        DEV_14="After a `Failure`, avoid that server if `again` is `elsewhere`, and set `alone` if it says so.",
    ),
    *_each(
        ("device",),
        False,
        DEV_8="Store each release and its charge before sending it, and release on a schedule that ignores the "
        "context.",
        DEV_9="Send a `lesson` only with the first attempt of a task that drew its own label.",
        DEV_10="Let nothing that you send through the hub depend on the true context, or on what happened at an edge, "
        "except that no edge took a task.",
        DEV_11="Contact an edge only if your config allows it, and its supplier signed the address.",
        DEV_15="Give your caller no packed result or part that is not a plain value.",
        DEV_16="Answer `Parts` with a `Pull`, and never move a stream once any of its bytes have come.",
    ),
    *_each(
        ("supplier",),
        SUP_1="Run a task that comes under a pass that you acknowledged, and return its result.",
        SUP_2="Run an attempt once. When it is sent again or polled, say `answered` while its result may be on its "
        "way, and after that repeat the result, with no data above `TINY_BYTES`.",
        SUP_3="Run a task that comes in chunks, and return a large result in chunks.",
        SUP_4="Release blocks after their epoch ends, and repeat a `Report` unchanged until it is filed.",
        SUP_5="Refuse a task whose pass is another device's.",
        SUP_6="Answer `busy` at once when a server's slots are taken, and never run that attempt.",
        SUP_11="Send a stream's parts in order, each after its head, with no gap.",
        SUP_12="Pause a stream `STREAM_PARTS` or `STREAM_BYTES` ahead of what its caller has taken, besides what "
        "fills the link, and go on when it takes more.",
        SUP_13="Send a stream's bytes again when a `Pull` lacks them and its echo has passed them, and only then. "
        "Answer a `Poll` with `running` until they are confirmed.",
        SUP_14="Hold a stream's answer until a `Pull` has confirmed all of its bytes.",
        SUP_15="End an attempt soon after its deadline, and from then on answer `lost`.",
        SUP_16="Answer a packed task that is not a plain value with a `Failure` whose `again` is `never`.",
    ),
    *_each(
        ("supplier",),
        False,
        SUP_7="Put each outcome in at most one block, and add discrete Laplace noise of scale 2Q/ε to each sum.",
        SUP_8="Report nothing of a task that came through your edge, unless it has a `lesson`.",
        SUP_9="Store the highest id that a device has used before you run that attempt or turn it away.",
        SUP_10="Refuse a pass a day after you acknowledged it.",
        SUP_17="Bound the bytes that you hold, and answer `busy` past the bound.",
        SUP_18="When you shut down, say `lost` at once for each attempt that you abandon.",
    ),
    *_each(
        ("manager",),
        MAN_1="Answer a `TableRequest` with a table that passes the device's check.",
        MAN_2="After a commit, send each device its passes, with proofs, orders and its suppliers' acknowledgements.",
        MAN_3="Answer requests that no server can take with `Waiting` and the reason.",
        MAN_4="Answer every `Report` with `Filed`, a repeated one too.",
        MAN_5="Send a proposal only to the suppliers of the kinds that it serves.",
        MAN_6="Send devices a `View` when a supplier comes or goes.",
    ),
    *_each(
        ("seller",),
        SEL_1="After a commit, deliver the data for each match to its buyer.",
        SEL_2="Repeat a `Deliver`, at first within 3 s and with no data above `TINY_BYTES`, and answer `Fetch`, until "
        "a `Receipt` comes or `deliver_ms` has passed.",
        SEL_3="Put your name and your term in your `Preferences`, and sign their commitment as your `waiver`.",
    ),
    *_each(
        ("seller",), False, SEL_4="If your `ranked` is not nil, answer `Listings` with preferences that judge them."
    ),
    *_each(
        ("buyer",),
        BUY_1="Rank the sellers of the latest `View`.",
        BUY_2="Answer a delivery for a committed match with a `Receipt`, and a repeated one in the same way.",
        BUY_3="Allow no match that would take a task past its spending cap.",
        BUY_5="Refuse a packed datum that is not a plain value.",
    ),
    *_each(("buyer",), False, BUY_4="Let scores affect what you send only through noised sums of disjoint blocks."),
    *_each(
        ("platform",),
        PLT_1="Send each buyer a `View` of the sellers, in order of name, soon after it changes.",
        PLT_2="Send each matched seller its own row and the commit, and tell no other seller of the round.",
        PLT_3="Send a seller that ranks listings those that suit it and that it has yet to judge.",
        PLT_4="Tell a buyer within a few seconds which of its tasks no seller accepts.",
    ),
    *_each(
        ("agent",),
        False,
        ASK_1="Answer every `Lookup` with an `Introduction`, and take only an `Introduction` that repeats your nonce.",
        ASK_2="Store a `run` above your last and above the `Introduction`'s before you send a question under it.",
        ASK_3="Handle no question that is of an earlier run, below the floor, past its deadline or already answered.",
        ASK_4="Store a handler's changes and its answer in one commit, before you send the answer.",
        ASK_5="Repeat an answer when it is asked after and cannot be on its way, until the floor passes it.",
        ASK_6="Send your revocations to an agent that has older ones, and stop if they list your own key.",
    ),
    *_each(
        ("broker",),
        BRK_1="Accept MQTT 3.1.1 clients, and deliver to subscriptions with `+` wildcards at QoS 0.",
        BRK_2="Keep one publisher's messages to one subscriber in order.",
        BRK_3="Deliver payloads of every size up to `max_message_bytes`, unchanged.",
        BRK_4="Deliver a burst of 1,000 small messages, and a window of full chunks, with none lost.",
        BRK_5="Let a client connect again and subscribe again, and publish its will when its connection breaks.",
        BRK_6="Deliver a message within 250 ms at the median, so that rounds meet their deadline.",
        BRK_7="Let no stranger in, and let no agent read or write beyond its own topics.",
    ),
]

REQUIREMENTS = {r.id: r for r in sorted(_ALL, key=lambda r: ([x.id[:3] for x in _ALL].index(r.id[:3]), int(r.id[4:])))}
