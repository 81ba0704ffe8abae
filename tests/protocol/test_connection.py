from hushmatch.protocol.connection import Connection
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Writes


def test_parts_that_probe_in_one_turn_share_one_probe():
    connection = Connection("pi", bytes(32), bytes(8), out := Output(Writes(), 64_000, bytes))
    connection.link_up(0.0)
    for now in (1.0, 1.0, 2.0):
        connection.probe(now)
    assert [connection.take(probe, 3.0) for probe in out.probes] == [0.0, 1.0, 2.0]


def test_a_lost_link_is_not_logged_as_a_repeat_of_a_slow_start():
    connection = Connection("pi", bytes(32), bytes(8), out := Output(Writes(), 64_000, bytes))
    connection.link_down("refused", waits_for_ever=True)
    connection.link_up(1.0)
    connection.take(out.probes[0], 1.0)
    for cause in ("silent", "timed out"):
        connection.link_down(cause, waits_for_ever=True)
    early, lost, later = out.log_lines
    assert lost.subject != early.subject and "lost its broker" in lost.text
    assert ["yet" in line.text % line.values for line in (early, later)] == [True, False]
