import contextlib
import json
import re
import shutil
import subprocess
from functools import partial

import pytest
from rig import ROOT, cli, need

from hushmatch.agents.runtime.payloads import Payload, json_line
from hushmatch.conformance import specification
from hushmatch.conformance.requirements import REQUIREMENTS
from hushmatch.mechanisms.labels import Channel
from hushmatch.protocol.envelope import Codec
from hushmatch.protocol.errors import ForkDetected, Violation
from hushmatch.protocol.fragments import Reassembly
from hushmatch.protocol.identity import Keys
from hushmatch.protocol.messages import Header
from hushmatch.protocol.offloading.messages import OffloadBody, OffloadRoster, Parts
from hushmatch.protocol.offloading.passes import Fleet
from hushmatch.protocol.offloading.streams import Inflow
from hushmatch.protocol.rounds.witness import Witness
from hushmatch.protocol.routes import MESSAGES
from hushmatch.protocol.succession.term import read_term
from hushmatch.protocol.trading.catalog import Catalog, Page
from hushmatch.protocol.trading.messages import Preferences, Published, SellerProposal
from hushmatch.protocol.trading.stability import check_row
from hushmatch.protocol.trading.taste import Taste
from hushmatch.protocol.values import pack, parse

VECTORS = json.loads(
    (ROOT / "docs/vectors.json").read_text(), object_hook=lambda o: bytes.fromhex(o["hex"]) if "hex" in o else o
)


def passes(check, *arguments):
    try:
        check(*arguments)
    except Violation:
        return False
    return True


def test_the_generated_parts_are_not_stale():
    page = (ROOT / "docs/protocol.md").read_text()
    assert specification.fill(page) == page, "run `make spec`"
    assert specification.vectors_text() == (ROOT / "docs/vectors.json").read_text(), "run `make spec`"
    assert set(re.findall(r"\| ([A-Z]{3}-\d+) \|", page)) == set(REQUIREMENTS)


def test_every_message_has_vectors_and_each_opens_or_fails_as_it_says():
    assert {(v["type"], v["valid"]) for v in VECTORS["messages"]} == {
        (name, valid) for name in MESSAGES for valid in (True, False)
    }
    for vector in VECTORS["messages"]:
        agent = VECTORS["agents"][vector["to"]]
        codec = Codec(Keys(agent["sign_seed"], agent["box_secret"]), agent["credential"], VECTORS["site_key"])
        assert passes(codec.open, vector["envelope"]) == vector["valid"]
        if vector["valid"]:
            opened = codec.open(vector["envelope"])
            assert opened.messages[0].model_dump() == vector["fields"]
            assert (opened.stamp, opened.echo) == (vector.get("stamp", 0), vector.get("echo", 0))


@pytest.mark.parametrize("vector", VECTORS["fragments"], ids=lambda vector: vector["why"])
def test_the_vectors_for_fragments(vector):
    take = partial(Reassembly().take, "topic")
    if vector["valid"]:
        assert list(filter(None, map(take, vector["payloads"]))) == [vector["envelope"]]
    else:
        assert not passes(take, *vector["payloads"])


@pytest.mark.parametrize("vector", VECTORS["terms"], ids=lambda vector: vector["why"])
def test_the_vectors_for_terms(vector):
    read = partial(read_term, vector["signed"], Keys(VECTORS["agents"]["manager"]["sign_seed"]).sign_key)
    assert read() == vector["term"] if vector["valid"] else not passes(read)


@pytest.mark.parametrize("vector", VECTORS["histories"], ids=lambda vector: vector["why"])
@pytest.mark.parametrize("order", [1, -1])
def test_the_vectors_for_histories(vector, order):
    witness, headers = Witness(), [Header(**header) for header in vector["headers"][::order]]
    with contextlib.nullcontext() if vector["valid"] else pytest.raises(ForkDetected):
        assert [witness.see(header, pack(header)) for header in headers] == vector["records"][::order]


def test_the_vectors_for_tables_passes_and_matchings():
    for v in VECTORS["tables"]:
        assert passes(Channel.check, v["weights"], v["shape"], v["epsilon"]) == v["valid"]
    for v in VECTORS["passes"]:
        assert (
            passes(Fleet(parse(OffloadRoster, v["roster"])).check, Header(**v["header"]), parse(OffloadBody, v["body"]))
            == v["valid"]
        )
    assert VECTORS["passes"][0]["decoded"]["body"]["orders"][0]["servers"] == ["b/main", "a/main", "c/main"]
    for v in VECTORS["matchings"]:
        rows, preferences = [SellerProposal(**row) for row in v["for_sellers"]], v["preferences"]
        catalog = Catalog([]).changed([Page.of(**vars(parse(Published, new))) for new in rows[0].new], rows[0].runs)
        refusing = [
            row.seller
            for row, own in zip(rows, (Preferences(**own) for own in preferences), strict=True)
            if not passes(check_row, row, catalog, Taste(own), own.capacity)
        ]
        assert refusing == v["refused_by"] and all(row.fits_header() for row in rows)
        assert v["rankings"] == [["s0", "s1"], ["s0", "s1"], ["s1"]]


@pytest.mark.parametrize("vector", VECTORS["values"], ids=lambda vector: vector["why"])
def test_the_vectors_for_plain_values(vector):
    payload = Payload(vector["packed"], packed=True)
    if vector["valid"]:
        assert json_line(payload.value()) == json_line(vector["value"])
    else:
        with pytest.raises(ValueError, match=r"nil|not a plain value"):
            payload.value()


@pytest.mark.parametrize("vector", VECTORS["streams"], ids=lambda vector: vector["why"])
def test_the_vectors_for_streams(vector):
    inflow = Inflow()
    for step in vector["steps"]:
        inflow.take(Parts(id=1, offset=step["offset"], data=step["data"]))
        assert (inflow.pull(1).received, inflow.pull(1).ahead) == (step["received"], step["ahead"])
    assert list(iter(inflow.next_part, None)) == [(part["data"], part["packed"]) for part in vector["parts"]]
    assert inflow.is_cut_short != vector["valid"]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_official_parser_accepts_the_asyncapi_document(tmp_path):
    folder = shutil.copytree(ROOT / "tests/conformance/asyncapi", tmp_path / "asyncapi")
    subprocess.run([need("npm"), "install", "--no-audit", "--no-fund", "--ignore-scripts"], cwd=folder, check=True)

    def validate(document):
        return json.loads(subprocess.check_output([need("node"), "validate.js"], input=document, cwd=folder))

    document = cli("spec").stdout
    assert validate(document) == {"messages": len(MESSAGES), "problems": []}
    assert validate(document.replace(b'"send"', b'"shout"'))["problems"]
