import re
import tomllib

import pytest
from rig import INF, ROOT

from hushmatch.agents import ConfigError, Device, Supplier
from hushmatch.agents.config.file import load_config
from hushmatch.agents.operations.standalone import Standalone
from hushmatch.agents.runtime.facade import runner_of
from hushmatch.agents.site import Site

ROLES = ["device", "supplier", "manager", "buyer", "seller", "platform", "agent"]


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
    path.with_name("phone.py").write_text("def rank(task):\n    return task.price\n")
    config = runner_of(Standalone(load_config(path)).agent).config
    assert config.role == role
    assert set(tomllib.loads(uncommented)) == {
        field.alias or name for name, field in type(config).model_fields.items()
    } - {"broker", "edge_tls", "identity"}
    for key, value in tomllib.loads(example).items():
        # An older config lacks the keys that let it forget, and so keeps everything.
        assert key == "role" or type(config).model_fields[key].default in (
            (INF, None) if key.startswith("keep_") else [value]
        )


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
        ("device", "cells = 16", "cells = 17", "272 cells"),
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
        ("agent", "#class =", "Klass =", "Klass: unknown key; did you mean class?"),
        ("agent", '#class = "hushmatch.agents:Agent"', 'class = "meters.py"', 'class: write it as "module:name"'),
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
