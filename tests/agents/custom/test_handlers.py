import asyncio
import copy
import sys
from collections import Counter

import pytest
from rig import (
    Unprintable,
    driver,
    now,
    virtual,
)

from hushmatch import agents
from hushmatch.agents import Agent, Message, every, on


class Do(Message):
    pass


async def doing(site, action):
    """Have a handler run `action(agent)`, and return the agent and the error that the caller got, if any."""

    class Doer(Agent):
        @on(Do)
        async def do(self, message, sender):
            result = action(self)
            return await result if asyncio.iscoroutine(result) else None

    await site.stop("doer")
    doer = await site.agent(Doer, "doer")
    [error] = await asyncio.gather((await site.agent()).send("doer", Do()), return_exceptions=True)
    return doer, error


@virtual
async def test_changes_in_place_are_kept_or_discarded_with_the_rest(site):
    def change(agent):
        agent.state["list"].append({"n": 1})
        agent.state.setdefault("new", {})[3] = (1, 2.5, b"x", None)
        del agent.state["old"]
        assert (sorted(agent.state), len(agent.state), "old" in agent.state) == (["list", "new"], 2, False)

    await doing(site, lambda agent: agent.state.update(list=[], old=True))
    doer, error = await doing(site, lambda agent: (change(agent), 1 / 0))
    assert "ZeroDivisionError" in str(error) and doer.state == {"list": [], "old": True}
    assert (await doing(site, change))[1] is None
    site.machines["doer"].power_cuts = True
    await site.crash("doer")
    doer, _ = await doing(site, id)
    await site.stop("doer")
    assert doer.state == {"list": [{"n": 1}], "new": {3: [1, 2.5, b"x", None]}}


@pytest.mark.parametrize(
    ("key", "value", "text"),
    [
        ("k", Do(), "model_dump"),
        ("k", {1, 2}, "plain values"),
        ("k", 2**70, "plain values"),
        ("k", "\ud800", "not valid Unicode"),
        ("\ud800", 1, "not valid Unicode"),
        ("k", {(1, 2): 3}, "tuple for a key"),
        (1, 1, "must be text"),
    ],
    ids=range(7),
)
@virtual
async def test_what_cannot_be_stored_fails_its_handler_and_changes_nothing(site, key, value, text):
    doer, error = await doing(site, lambda agent: agent.state.update({"before": 1, key: value}))
    assert isinstance(error, agents.HandlerError) and text in str(error)
    with pytest.raises(TypeError, match=text):
        doer.state[key] = value
    assert doer.state == {} and driver(doer).life.running


async def raising(error):
    raise error


async def cancelling_itself():
    asyncio.current_task().cancel()
    await asyncio.sleep(1)


async def returning(value):
    return value


@pytest.mark.parametrize(
    ("action", "text"),
    [
        (lambda agent: sys.exit(3), "SystemExit"),
        (lambda agent: raising(asyncio.CancelledError()), "CancelledError"),
        (lambda agent: raising(GeneratorExit()), "GeneratorExit"),
        (lambda agent: cancelling_itself(), "CancelledError"),
        (lambda agent: returning(Do), "not the class Do; add ()"),
        (lambda agent: raising(Unprintable()), "Unprintable"),
        (lambda agent: raising(ValueError("\ud800\x1b[2J" + "x" * 10**6)), "ValueError: ? [2Jx"),
        (lambda agent: returning(5), "reply must be a hushmatch.agents.Message, not int"),
        (lambda agent: agent.send("doer", Do()), "would wait for itself"),
    ],
    ids=range(9),
)
@virtual
async def test_nothing_that_a_handler_does_stops_its_agent(site, action, text):
    doer, error = await doing(site, action)
    assert isinstance(error, agents.HandlerError) and text in str(error) and len(str(error)) < 600
    assert driver(doer).life.running


@virtual
async def test_outside_a_handler_state_shows_only_what_was_kept_and_loses_no_change(site):
    class Slow(Agent):
        @on(Do)
        async def do(self, message, sender):
            self.state["draft"] = self.state["limit"]
            await asyncio.sleep(2)

    slow = await site.agent(Slow, "slow")
    slow.state.update(limit=1, nested={"list": [1]})
    sending = asyncio.create_task((await site.agent()).send("slow", Do()))
    await asyncio.sleep(1)
    assert "draft" not in slow.state
    slow.state["limit"] = 2
    with pytest.raises(TypeError, match="assign to state"):
        slow.state["nested"]["list"].append(2)
    copy.deepcopy(slow.state["nested"])["list"].append(2)
    await sending
    site.machines["slow"].power_cuts = True
    await site.crash("slow")
    assert (await site.agent(Slow, "slow")).state == {"limit": 2, "nested": {"list": [1]}, "draft": 1}
    with pytest.raises(agents.HushmatchError):
        slow.state["limit"] = 3


@virtual
async def test_timers_keep_their_rhythm_outlive_errors_and_skip_what_they_missed(site, caplog):
    times = {"steady": [], "early": []}

    class Clockwork(Agent):
        @every(10)
        async def steady(self):
            times["steady"].append(round(now()))
            self.state["calls"] = self.state.get("calls", 0) + 1
            await asyncio.sleep(25 if len(times["steady"]) == 3 else 1)
            assert len(times["steady"]) != 2

        @every(1000, at_start=True)
        def early(self):
            times["early"].append(round(now()))

    clockwork = await site.agent(Clockwork, "clockwork")
    await asyncio.sleep(75)
    assert times == {"steady": [10, 20, 30, 60, 70], "early": [0]} and clockwork.state["calls"] == 4
    assert "clockwork has a timer steady that failed" in caplog.text


@virtual
async def test_handlers_and_timers_run_one_at_a_time_and_neither_starves(site):
    running, ran = [], Counter()

    class Crowded(Agent):
        async def work(self, name):
            running.append(name)
            await asyncio.sleep(0.05)
            assert running.pop() == name and not running
            ran[name] += 1

        @every(0.01)
        async def timer(self):
            await self.work("timer")

        @on(Do)
        async def do(self, message, sender):
            await self.work("handler")

    await site.agent(Crowded, "crowded")
    askers = [await site.agent() for _ in range(3)]
    await asyncio.gather(*(asker.send("crowded", Do()) for asker in askers for _ in range(20)))
    assert ran["handler"] == 60 and 30 <= ran["timer"] <= 70


@virtual
async def test_a_timer_that_hangs_is_named(site, caplog):
    class Stuck(Agent):
        @every(1)
        async def poll(self):
            await asyncio.Event().wait()

    await site.agent(Stuck, "stuck")
    await asyncio.sleep(125)
    assert "stuck handles no messages: its timer poll has run for 120 s" in caplog.text


@virtual
async def test_a_handler_under_way_finishes_when_the_agent_leaves(site):
    class Slow(Agent):
        @on(Do)
        async def do(self, message, sender):
            await asyncio.sleep(1)
            self.state["done"] = self.state.get("done", 0) + 1

    slow, asker = await site.agent(Slow, "slow"), await site.agent()
    first, second = (asyncio.create_task(asker.send("slow", Do())) for _ in range(2))
    await asyncio.sleep(0.5)
    await site.stop("slow")
    await asyncio.wait_for(first, 0.1)
    assert slow.state == {"done": 1}
    slow = await site.agent(Slow, "slow")
    await second
    assert slow.state == {"done": 2}


@virtual
async def test_with_a_full_disk_no_reply_leaves_until_it_is_stored(site):
    doer, _ = await doing(site, lambda agent: agent.state.update(n=agent.state.get("n", 0) + 1))
    site.machines["doer"].disk_full = True
    sending = asyncio.create_task((await site.agent()).send("doer", Do()))
    await asyncio.sleep(5)
    assert not sending.done()
    site.machines["doer"].disk_full = False
    await sending
    assert doer.state == {"n": 2}


@virtual
async def test_subclasses_inherit_and_replace_handlers(site):
    class Base(Agent):
        @on(Do)
        async def do(self, message, sender):
            self.state["by"] = "base"

    class Heir(Base):
        pass

    class Overrider(Base):
        async def do(self, message, sender):
            self.state["by"] = "overrider"

    class Replacer(Base):
        @on(Do)
        async def other(self, message):
            self.state["by"] = "replacer"

    class Other(Message):
        pass

    class Remarked(Base):
        @on(Other)
        async def do(self, message, sender):
            pass

    asker, by = await site.agent(), []
    with pytest.raises(agents.UnhandledMessage, match=r"it handles Other$"):
        await asker.send((await site.agent(Remarked)).name, Do())
    for kind in (Heir, Overrider, Replacer):
        agent = await site.agent(kind)
        await asker.send(agent.name, Do())
        by.append(agent.state["by"])
    assert by == ["base", "overrider", "replacer"]


@virtual
async def test_mistakes_in_a_class_are_named_before_it_runs(site):
    def method(self, message, sender):
        pass

    for members, text in (
        ({"a": on(Do)(lambda self, m: None), "b": on(Do)(lambda self, m: None)}, "both handle a message named Do"),
        ({"a": on(Do)(lambda self: None)}, "must take self, the message"),
        ({"a": every(1)(method)}, "must take only self"),
        ({"a": on(Do)(lambda self, m: (yield))}, "yields"),
        ({"state": {"n": 0}}, "would hide the durable state"),
        ({"release": on(Do)(lambda self, m: None)}, "would hide Agent.release"),
        ({"__init__": lambda self, config: None}, "must first call super"),
    ):
        with pytest.raises(TypeError, match=text):
            await site.agent(type("Wrong", (Agent,), members))
    for decorator, argument, error in ((on, method, TypeError), (every, method, TypeError), (every, 0, ValueError)):
        with pytest.raises(error, match=f"@{decorator.__name__}"):
            decorator(argument)


@virtual
async def test_a_task_that_outlives_a_failed_handler_changes_nothing(site):
    async def credit(agent):
        await asyncio.sleep(1)
        agent.state["to"] = 1

    async def move(agent):
        agent.state["from"] = -1
        await asyncio.gather(credit(agent), raising(KeyError()))

    doer, error = await doing(site, move)
    await asyncio.sleep(2)
    assert isinstance(error, agents.HandlerError) and doer.state == {}


@virtual
async def test_a_cancellation_left_by_one_call_neither_repeats_it_nor_hurts_the_next(site):
    calls = Counter()

    class Careless(Agent):
        @every(3600, at_start=True)
        async def hourly(self):
            calls["timer"] += 1
            await cancelling_itself()

        @on(Do)
        async def do(self, message, sender):
            calls["handler"] += 1
            if calls["handler"] == 1:
                return asyncio.current_task().cancel() and None
            await asyncio.sleep(0.1)

    await site.agent(Careless, "careless")
    asker = await site.agent()
    await asyncio.gather(*(asker.send("careless", Do(), deadline_s=1) for _ in range(3)))
    await asyncio.sleep(5)
    assert calls == {"timer": 1, "handler": 3}


@virtual
async def test_the_log_shows_where_a_handler_was_waiting_at_its_deadline(site, caplog):
    async def waiting_for_ever(agent):
        await asyncio.Event().wait()

    _, error = await doing(site, waiting_for_ever)
    await asyncio.sleep(1)
    assert isinstance(error, agents.DeadlineExceeded) and "in waiting_for_ever" in caplog.text
