import contextlib
import re
import subprocess
import tomllib

import pytest
from rig import ROOT, cli

from hushmatch.agents import ConfigError, Device, Supplier
from hushmatch.agents.config import CONFIGS
from hushmatch.agents.config_file import load_config
from hushmatch.agents.doctor import examine
from hushmatch.agents.site import Site
from hushmatch.agents.standalone import Standalone

ROLES = ["device", "supplier", "manager", "buyer", "seller", "platform"]


@pytest.fixture
def site(tmp_path):
    return Site.create(tmp_path / "site", {"urls": ["mqtt://127.0.0.1:1"]})


def enrolled(site, role, old="", new=""):
    path = site.path(role) if role in ("manager", "platform") else site.enroll(role, ["agent"])[0]
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    return path


@pytest.mark.parametrize("role", ROLES)
def test_each_example_works_with_every_line_uncommented_and_shows_every_key(site, role):
    path, example = enrolled(site, role), (ROOT / f"configs/{role}.toml").read_text()
    keys = path.read_text()[path.read_text().index("\n[broker]") :]
    uncommented = re.sub(r"(?m)^#(?=\S)", "", example)
    path.write_text(uncommented + keys)
    assert Standalone(load_config(path)).agent.role == role
    assert set(tomllib.loads(uncommented)) == set(CONFIGS[role].model_fields) - {"broker", "identity"}
    for key, value in tomllib.loads(example).items():
        assert key == "role" or CONFIGS[role].model_fields[key].default == value


@pytest.mark.parametrize(
    ("role", "old", "new", "message"),
    [
        ("device", "epsilon = 2.0", "Epsilom = 2.0", "Epsilom: unknown key; did you mean epsilon?"),
        ("device", "epsilon = 2.0", "epsilon = -1", "epsilon: it must be greater than or equal to 0.001"),
        ("device", "epsilon = 2.0", "epsilon = nan", "epsilon: it must be"),
        ("device", "daily_budget = 9.0", "daily_budget = nan", "daily_budget: it must be"),
        ("device", "epsilon = 2.0", 'epsilon = "2"', "epsilon: it must be a valid number, without quotes"),
        ("device", "epsilon = 2.0", "epsilon = 2,5", "not valid TOML"),
        ("device", "#context = [0.2, 0.7]", "context = [0.2, 7]", "x2 is out of range"),
        ("device", '"cells" = 16', '"cells" = 17', "272 cells"),
        ("device", "[identity]", "[identity]\npsi = 1", "identity.psi: this key belongs at the top"),
        ("device", "format = 1", "format = 2", "upgrade hushmatch"),
        ("device", "127.0.0.1", "example.org", "not encrypted"),
        ("device", 'role = "device"', 'role = "seller"', "unknown key"),
        ("device", 'credential = "', 'credential = "AAAA', "enroll the agent again"),
        ("supplier", "#[handlers]", '[handlers]\nx = "gzip -9"', "handlers.x: write a function as"),
        ("supplier", "#[handlers]", '[handlers]\nx = "nowhere:f"', "handlers.x: cannot import nowhere:f"),
        ("supplier", "#[handlers]", '[handlers]\nx = ["no-such-program"]', "handlers.x: there is no program"),
        (
            "supplier",
            "#[[servers]]",
            '[[servers]]\nname = "a"\nslot = 3',
            "servers[1].slot: unknown key; did you mean slots?",
        ),
        ("supplier", "#[[servers]]", '[[servers]]\nname = "a/b"', "servers[1].name: a name has"),
        ("supplier", "", "", "handlers: a supplier needs"),
        ("manager", 'policy = "default"', 'policy = "moc-mab"', "policy: moc-mab is a baseline"),
        ("manager", 'policy = "default"', 'policy = "best"', "policy: there is no policy 'best'"),
        (
            "buyer",
            "#[[tasks]]",
            '[[tasks]]\nname = "a"\nscorer = ["cat"]\nprice = 1',
            "tasks[1]: task 'a': a task with a price",
        ),
    ],
)
def test_a_mistake_gets_the_file_the_key_and_the_fix(site, role, old, new, message):
    path = enrolled(site, role, old, new)
    with pytest.raises(ConfigError) as error:
        Standalone(load_config(path))
    assert str(error.value).startswith(f"{path}: ")
    assert message in str(error.value)
    assert tomllib.loads("[identity]" + path.read_text().split("[identity]")[1])["identity"]["sign_seed"] not in str(
        error.value
    )


def test_a_config_saved_on_windows_reads_the_same(site):
    path = enrolled(site, "device")
    before = load_config(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_config(path) == before
    assert "sign_seed" not in repr(before)


def test_the_wrong_roles_config_is_named(site):
    with pytest.raises(ConfigError, match="for a device, and a supplier's is needed"):
        Supplier(enrolled(site, "device"), {"echo": bytes})
    with pytest.raises(ConfigError, match="No such file"):
        Device(site.folder / "absent.toml")


@pytest.mark.parametrize(
    "name", ["a/b", "../x", "#", "a+", "a.b", "a b", "x\n", "_offloading", "Manager", "x" * 41, "PI"]
)
def test_a_bad_name_enrolls_nobody(site, name):
    with pytest.raises(ConfigError):
        site.enroll("device", ["pi", name])
    assert sorted(path.stem for path in (site.folder / "agents").iterdir()) == ["manager", "platform"]
    assert len(site.register()) == 3


def test_users_text_stays_text_in_a_config(tmp_path):
    nasty = 'a"\\1\n[broker]\ninsecure = true'
    site = Site.create(tmp_path / "site", {"urls": ["mqtt://127.0.0.1:1"]}, features=[{"name": nasty}])
    assert load_config(site.enroll("device", ["pi"])[0]).features[0].name == nasty
    config = load_config(site.enroll("supplier", ["acme"], {"handlers": {nasty: ["echo", nasty]}})[0])
    assert config.handlers[nasty].command == ["echo", nasty] and not config.broker.insecure


def test_init_and_enroll_never_overwrite_keys_or_go_plain_by_accident(tmp_path):
    site = tmp_path / "site"
    assert "--insecure" in cli("init", site, "--broker", "mqtt://example.org:1883", ok=False).err
    assert not site.exists()
    cli("init", site)
    cli("enroll", site, "device", "pi", "--epsilon", 0.5, "--daily-budget", "inf")
    config = load_config(site / "agents/pi.toml")
    assert (config.epsilon, config.daily_budget, config.broker.addresses[0].scheme) == (0.5, float("inf"), "mqtts")
    assert "not empty" in cli("init", site, ok=False).err
    assert "already enrolled" in cli("enroll", site, "device", "pi", ok=False).err
    assert "a seller has no epsilon" in cli("enroll", site, "seller", "s", "--epsilon", 1, ok=False).err
    assert load_config(site / "agents/pi.toml") == config
    assert [path for path in site.rglob("*") if path.is_file() and path.stat().st_mode & 0o077] == []


def test_a_site_keeps_its_keys_out_of_git_and_is_not_taken_for_a_config(tmp_path):
    cli("init", site := tmp_path / "site", "--broker", "mqtt://127.0.0.1:1")
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=tmp_path) == b""
    assert b"agents/NAME.toml" in cli("budget", site, ok=False).stderr
    assert b"the site's folder" in cli("status", site / "agents/manager.toml", ok=False).stderr


async def test_doctor_finds_a_missing_program(tmp_path):
    site = Site.create(tmp_path / "site", {"urls": ["mqtt://127.0.0.1:1"]})
    [path] = site.enroll("supplier", ["acme"], {"handlers": {"checksum": ["sha265sum"]}})
    async with contextlib.aclosing(examine(load_config(path))) as findings:
        _, finding = await anext(findings), await anext(findings)
    assert finding.verdict == "failed" and "sha265sum" in finding.detail
