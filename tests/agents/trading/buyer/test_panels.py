from hushmatch.agents import Task
from hushmatch.agents.trading.buyer.panels import REFILL_S, Panel
from hushmatch.agents.trading.buyer.purchases import MatchId

PACED = Task("noise", sellers=3, every_s=600)


def arrived(round, sellers, at):
    return {MatchId(round, "task", seller): at for seller in sellers}


def ready(panel, stored, at, due=(), can_refill=True):
    return "".join(match.seller for match in panel.ready(stored, due, can_refill, at, at))


def test_a_round_that_is_whole_does_not_wait_for_an_earlier_one():
    panel, stored = Panel(Task("noise", sellers=3)), arrived(1, "ab", 0) | arrived(2, "de", 0)
    assert [ready(panel, stored, 0, due) for due in ({1, 2}, {1}, ())] == ["", "de", "ab"]


def test_a_place_that_is_filled_in_a_later_round_joins_its_period():
    panel, stored = Panel(PACED), arrived(1, "ab", 0)
    assert ready(panel, stored, 30) == "" and panel.wait_s == REFILL_S
    assert ready(panel, stored, 50, due={7}) == ""
    assert ready(panel, stored | arrived(7, "c", 51), 51) == "abc"


def test_a_period_does_not_wait_for_what_cannot_come():
    assert ready(Panel(PACED), arrived(1, "ab", 0), 0, can_refill=False) == "ab"
    assert ready(Panel(PACED), arrived(1, "ab", 0), 600) == "ab"


def test_periods_are_not_mixed():
    for later in (arrived(2, "c", 600), arrived(2, "a", 5), arrived(2, "cd", 5)):
        assert ready(Panel(PACED), arrived(1, "ab", 0) | later, 601) == "ab"


def test_a_place_that_is_filled_much_later_is_compared_with_the_readings_before_it():
    panel = Panel(PACED)
    assert [ready(panel, arrived(1, "ab", 0), at) for at in (0, REFILL_S)] == ["", "ab"]
    panel.seat({"a": 60, "b": 61})
    assert ready(panel, arrived(9, "c", 200), 200) == "c"
    assert list(panel.seat({"c": 62}).items()) == [("c", 62), ("a", 60), ("b", 61)]
    assert ready(panel, arrived(10, "d", 600), 600, can_refill=False) == "d" and panel.seat({"d": 1}) == {"d": 1}


def test_all_the_readings_of_a_task_that_is_bought_once_are_compared():
    panel, stored = Panel(Task("label", sellers=3, price=1, max_spend=3)), arrived(1, "a", 0) | arrived(2, "b", 1)
    assert ready(panel, stored, 1) == ready(panel, stored, 9000, due={5}) == ""
    assert ready(panel, stored | arrived(5, "c", 9001), 9001) == "abc"
