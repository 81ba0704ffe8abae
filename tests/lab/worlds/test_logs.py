import gzip
import json

import pytest

from hushmatch.lab.worlds.load import load_world
from hushmatch.lab.worlds.world import WorldError

MARKET = "task,seller,quality\nair,Zoë,0.5\nair,bob,1\nnoise,bob,0.25\nair,Zoë,1\n"
OFFLOAD = "x1,x2,supplier,server,reliability\n0.1,0.1,v,a,1\n0.9,0.9,v,a,0\n0.2,0.2,w,b,0.5\n"


def load(tmp_path, content, name="log.csv", **options):
    (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load_world(path, **options)


@pytest.mark.parametrize(
    "saved",
    [
        MARKET,
        "\ufeff" + MARKET.replace("\n", "\r\n"),
        MARKET.replace("\n", "\r"),
        MARKET.replace(",", ";").replace(".", ","),
        MARKET.replace(",", "\t"),
        MARKET.replace(",", " , "),
        "sep=|\n" + MARKET.replace(",", "|"),
        "Scores, by task\n\n" + MARKET.replace("task,seller,quality", "Task,SELLER, Quality "),
        MARKET.replace("\n", ",,\n,,,,\n\n"),
        MARKET.replace("0.5", '"50%"').replace(",1\n", ",TRUE\n").replace("0.25", "2.5e-1"),
        "# exported\n" + MARKET.replace("air,Zoë,1", "# a note\nair,Zoe\u0308,1"),
        MARKET.replace("noise,bob", "task,seller,quality\nnoise,BOB"),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(MARKET.splitlines())),
    ],
    ids=range(13),
)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, saved):
    world = load(tmp_path, saved)
    assert (world.tasks, world.sellers) == (["air", "noise"], ["Zoë", "bob"])
    assert (world.quality.tolist(), world.preferences) == ([[0.75, 1], [0, 0.25]], [[0], [0, 1]])


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (MARKET.replace("0.25", "25"), "line 4: quality is 25; scale"),
        (MARKET.replace("0.25", "n/a"), "line 4: quality is 'n/a', which is not a number"),
        (MARKET.replace("0.25", "0,25"), "line 4: 4 fields"),
        (MARKET.replace("noise", ""), "line 4: task is empty"),
        (MARKET.replace("quality", "score"), "needs a quality column"),
        (MARKET.replace("quality", "quality,Quality"), "appears twice"),
        (MARKET.encode("utf-16"), "save it as UTF-8"),
        ("task,seller,quality\n", "no rows"),
        ("", "no header"),
        (OFFLOAD.replace("0.9,0.9", "#DIV/0!,0.9"), "line 3: x1 is '#DIV/0!'"),
        (OFFLOAD.replace("0.9,0.9", '"1,250",0.9'), "decimals or thousands"),
        (OFFLOAD.replace("x2", "x3"), "no gap"),
        (OFFLOAD.replace("reliability", "latency"), "needs a price column"),
        ('{"kind": "market", "quality": [[0.5, 2]], "seller_preferences": []}', r"quality\[0\]\[1\]"),
        ('{"kind": "market", "quality": [[0.5]], "seller_preferences": [[1]]}', "tasks 0 to 0"),
        (
            '{"kind": "offload", "servers": [{"name": "a", "supplier": "v", "price": [[0, 1]], "reliability": [[0]]}]}',
            "square",
        ),
        ("[" * 100_000, "JSON"),
    ],
    ids=range(17),
)
def test_what_cannot_be_read_is_named(tmp_path, saved, message):
    with pytest.raises(WorldError, match=message):
        load(tmp_path, saved)


def test_a_server_with_no_row_at_a_context_takes_its_nearest(tmp_path):
    world = load(tmp_path, gzip.compress(OFFLOAD.encode()), "log.csv.gz")
    assert world.rewards(0.5).tolist() == [[1, 0.5], [1, 0.5], [0, 0.5]]
    assert (world.psi, world.servers, world.suppliers) == (0, ["a", "b"], ["v", "w"])


def test_contexts_in_their_own_units_are_scaled(tmp_path):
    world = load(
        tmp_path, OFFLOAD.replace("0.1,0.1", "50,0.1").replace("0.9,0.9", "54,0.9").replace("0.2,0.2", "51,0.2")
    )
    assert world.places.tolist() == [[0, 0.1], [0.25, 0.2], [1, 0.9]]


def test_the_first_index_of_a_grid_is_x1(tmp_path):
    server = {"name": 7, "supplier": "v", "price": [[0, 0], [1, 1]], "reliability": [[0.5]]}
    world = load(
        tmp_path, json.dumps({"kind": "offload", "servers": [server], "density": [[0, 0], [1, 0]]}), "world.json"
    )
    assert world.places[world.density.argmax()].tolist() == [0.5, 0]
    assert (world.random_reward(0.5), world.servers) == (0.75, ["7"])


def test_a_preferences_file_orders_sellers_lists(tmp_path):
    (preferences := tmp_path / "preferences.csv").write_text("Seller;Task;Rank\nBob;air;2\nBob;noise;1\n")
    assert load(tmp_path, MARKET, preferences=preferences).preferences == [[0], [1, 0]]
    preferences.write_text("seller,task\nbob,light\n")
    with pytest.raises(WorldError, match="line 2: the world has no task 'light'"):
        load(tmp_path, MARKET, preferences=preferences)
