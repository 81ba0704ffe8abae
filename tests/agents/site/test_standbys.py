import pytest
from rig import cli

from hushmatch.agents import ConfigError
from hushmatch.agents.config.file import load_config
from hushmatch.agents.site import Site


@pytest.fixture
def site(tmp_path):
    return Site.create(tmp_path / "site", {"urls": ["mqtts://127.0.0.1:1"]})


@pytest.mark.parametrize("comments", [True, False])
def test_a_standby_has_its_coordinators_present_settings_and_a_store_of_its_own(site, comments):
    site.add_zone("east")
    path = site.path("platform", "east")
    lines = path.read_text().replace("deadline_s = 1.0", "deadline_s = 3\n'store'='/data/p.db'").splitlines()
    path.write_text("\n".join(line for line in lines if comments or not line.startswith("#")))
    rules = (site.broker.folder / "acl").read_text()
    [spare] = site.enroll_standbys("platform", ["spare"], "east")
    differences = {"standby": "spare", "store": spare.with_suffix(".db")}
    assert dict(load_config(spare)) == dict(load_config(path)) | differences and load_config(spare).deadline_s == 3
    assert site.coordinator_paths("platform", "east") == [path, spare] and len(site.coordinator_paths("platform")) == 1
    assert (site.broker.folder / "acl").read_text() == rules


@pytest.mark.parametrize(
    ("role", "name", "zone", "words"),
    [
        ("device", "x", "main", "only a manager or a platform"),
        ("manager", "x", "west", "no manager in the zone"),
        ("manager", "Platform", "main", "a name of its own"),
        ("manager", "../x", "main", "cannot be used"),
        ("manager", "PI", "main", "already enrolled"),
        ("platform", "spare", "main", "already enrolled"),
    ],
)
def test_a_bad_standby_enrolls_none(site, role, name, zone, words):
    site.enroll("device", ["pi"])
    site.enroll_standbys("manager", ["spare"])
    with pytest.raises(ConfigError, match=words):
        site.enroll_standbys(role, ["first", name], zone)
    assert not site.path("first").exists()
    with pytest.raises(ConfigError, match="already enrolled"):
        site.enroll("device", ["Spare"])


def test_standbys_are_renewed_and_revoked_with_their_coordinator(site):
    cli("enroll", site.folder, "manager", "spare", "retired", "--standby")
    assert "only --zone" in cli("enroll", site.folder, "manager", "x", "--standby", "--epsilon", 1, ok=False).err
    assert "add --standby" in cli("enroll", site.folder, "manager", "x", ok=False).err
    assert "hushmatch-spare.service" in cli("service", site.path("spare")).out
    site.path("retired").unlink()
    old = load_config(site.path("spare")).broker.certificate
    assert site.renew(["spare"]) == site.coordinator_paths("manager")
    assert (
        old
        != load_config(site.path("spare")).broker.certificate
        == load_config(site.path("manager")).broker.certificate
    )
    assert f"`hushmatch revoke {site.folder} manager`" in cli("revoke", site.folder, "spare", ok=False).err
    assert not any(agent.revoked for agent in site.register())
    assert "Revoked manager, spare" in cli("revoke", site.folder, "manager").out
    assert site.coordinator_paths("manager") == []
    site.enroll("manager", ["manager"])
    assert (
        load_config(*site.enroll_standbys("manager", ["spare"])).identity == load_config(site.path("manager")).identity
    )
