import json

import numpy as np
import pytest

from hushmatch.lab.worlds.load import load_world
from hushmatch.lab.worlds.tracks import read_tracks
from hushmatch.lab.worlds.world import WorldError

TRACKS = "time,device,lat,share\n{},van,40,0.25\n{},Bike,42,0.5\n{},VAN,41,0.75\n"
SECONDS = TRACKS.format(0, 60, 3600)


def read(tmp_path, text):
    (path := tmp_path / "tracks.csv").write_text(text)
    return read_tracks(path)


@pytest.mark.parametrize(
    "saved",
    [
        SECONDS,
        TRACKS.format(1.7e9, 1.7e9 + 60, 1.7e9 + 3600),
        TRACKS.format("2024-03-31", "2024-03-31 00:01", "2024-03-31T01:00:00.000"),
        TRACKS.format("2024-03-31T00:00:00Z", "2024-03-31 00:01:00 UTC", "2024-03-31T03:00:00+02:00"),
        "Fleet log\n" + SECONDS.replace(",", ";").replace(".", ",").replace("time", "Time"),
        ",lat,Device,share,time\n0,40,van,0.25,0\n1,41,van,0.75,3600\n2,42,bike,0.5,60\n",
        SECONDS.replace("\n", ",remarks\n"),
    ],
    ids=range(7),
)
def test_tracks_read_the_same_however_they_were_saved(tmp_path, saved):
    tracks = read(tmp_path, saved)
    assert (tracks.times_s.tolist(), tracks.devices.tolist()) == ([0, 60, 3600], [0, 1, 0])
    assert tracks.contexts.tolist() == [[0, 0.25], [1, 0.5], [0.5, 0.75]]


def test_a_constant_column_is_usable(tmp_path):
    assert read(tmp_path, "time,device,a,b\n1,x,7,0.3\n1,y,7,0.3\n").contexts.tolist() == [[0, 0.3]] * 2


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (SECONDS.replace("device", "who"), "needs the columns time, device and 1 to 4"),
        ("time,device\n0,a\n", "1 to 4 columns of numbers besides time and device; these have none"),
        ("time,device,a,b,c,d,e\n0,a,1,1,1,1,1\n", r"have 5 \(a, b, c, d, e\)"),
        (SECONDS.replace("42", "north"), "line 3: lat is 'north'"),
        (SECONDS.replace("Bike", ""), "line 3: device is empty"),
        (TRACKS.format("01/02/2024", 1, 2), "line 2: time is '01/02/2024'; write every time in ISO 8601"),
        (TRACKS.format(0, "2024-01-02", 2), "line 3: time is '2024-01-02'"),
        (TRACKS.format("2024-01-02", "2024-01-02", "2024-01-02T00:00Z"), "line 4: .* give all a zone, or none"),
        (TRACKS.format(1, 1700000000000, 2), "line 3: .* too large to be in seconds"),
        (TRACKS.format(45352.2083333333, 45352.5, 45353), "line 2: .* a spreadsheet's count of days"),
        ("time,device,lat,id\n0,a,52.4N,1\n", "line 2: lat is '52.4N'"),
        (
            "time,device,lat\n" + "".join(f"{n},a,52.{n % 5}\n" for n in range(300)) + "1,a,0\n",
            "line 302: lat is 0, but",
        ),
        ("timestamp,vehicle,lat\n", "the first line is 'timestamp,vehicle,lat'"),
        ("time;device;x\n0;a;0,5\n7.013;a;0,5\n", "line 3: .* may mark thousands"),
    ],
)
def test_unusable_tracks_are_named_with_their_line(tmp_path, saved, message):
    with pytest.raises(WorldError, match=message):
        read(tmp_path, saved)


def test_a_world_may_give_noise_and_positions(tmp_path):
    server = {"name": "a", "supplier": "v", "price": [[0.5]], "reliability": [[1]], "position": [0.1, 0.9]}
    path, first = tmp_path / "world.json", np.zeros(5000, np.intp)

    def load(**fields):
        path.write_text(json.dumps({"kind": "offload", "servers": [server]} | fields))
        return load_world(path)

    assert load().positions == {"a": (0.1, 0.9)}
    assert set(load().outcomes(first, first, np.random.default_rng(1))[:, 0]) == {0, 1}
    assert set(load(noise=0).outcomes(first, first, np.random.default_rng(1))[:, 0]) == {0.5}
    prices, reliabilities = load(noise=0.05).outcomes(first, first, np.random.default_rng(1)).T
    assert (prices.mean(), prices.std(), reliabilities.max()) == pytest.approx((0.5, 0.05, 1), abs=0.003)
    with pytest.raises(WorldError, match="noise"):
        load(noise=-1)
    with pytest.raises(WorldError, match=r"servers\[0\]\.position"):
        load(servers=[server | {"position": [0.1]}])
