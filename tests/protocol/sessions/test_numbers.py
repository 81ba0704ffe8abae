from hushmatch.protocol.sessions.numbers import SessionNumbers


def test_sessions_tell_replays_twins_and_restarts_apart():
    before = SessionNumbers(start=100).open()
    sessions = SessionNumbers(start=200)
    old, unused, new = sessions.open(), sessions.open(), sessions.open()
    steps = [(before, 1), (old, 1), (old, 3), (old, 2), (new, 1), (old, 4), (unused, 1), (new + 1, 1)]
    verdicts = ["rejoin", "joined", "fresh", "replayed", "joined", "superseded", "superseded", "rejoin"]
    assert [sessions.admit("pi", *step) for step in steps] == verdicts
