"""Invitations, and the site's answers to them, with no network between."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hushmatch.agents import ConfigError
from hushmatch.agents.config.file import load_config
from hushmatch.agents.operations import joining
from hushmatch.agents.site import Site, admission
from hushmatch.agents.site.backup import back_up
from hushmatch.agents.site.invitations import Invitations
from hushmatch.agents.site.key_request import new_keys
from hushmatch.agents.site.restore import restore
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.identity import Signer
from hushmatch.protocol.joining import Answer, Applicant, Application, JoinError, Link, Refused


class Portal:
    """`change` alters the site's answers before it signs them."""

    def __init__(self, site, folder):
        self.site, self.folder, self.change, self.signer = site, folder, lambda answer: None, site.signer

    def post(self, url, body):
        try:
            answer = admission.answer(self.site, Application.read(body))
        except Refused as refusal:
            answer = Answer(refusal=refusal.code, reason=str(refusal))
        self.change(answer)
        return answer.signed(body, self.signer)

    def invite(self, role="device", settings=None, **options):
        return Invitations(self.site).make(role, "http://127.0.0.1:1", settings, **options)[1]

    def join(self, link, name="pi", login=None, **settings):
        return load_config(joining.join(link, name, self.folder, settings, login or {}).path)

    def names(self):
        return [agent.name for agent in self.site.register() if agent.invitation]


@pytest.fixture
def portal(tmp_path, monkeypatch):
    made = Portal(Site.create(tmp_path / "site", {"urls": ["mqtts://127.0.0.1:8883"]}), tmp_path / "machine")
    monkeypatch.setattr(joining, "_post", made.post)
    return made


def apply(link, name, **keys):
    applicant = Applicant(name=name, **dict(new_keys()[0]) | keys)
    return Application(invitation=link.signer.public, nonce="", applicant=applicant)


@pytest.mark.parametrize("role", ["device", "supplier", "buyer", "seller", "agent"])
def test_each_role_gets_one_private_file_whose_secrets_the_site_never_saw(portal, role):
    portal.site.add_zone("east")
    config = portal.join(link := portal.invite(role, zone="east"))
    assert (config.role, config.topics().zone) == (role, "east") and config.broker.tls_context()
    assert [(path.name, path.stat().st_mode & 0o777) for path in portal.folder.iterdir()] == [("pi.toml", 0o600)]
    held = b"".join(path.read_bytes() for path in portal.site.folder.rglob("*") if path.is_file())
    assert config.broker.key.splitlines()[1].encode() not in held and link.text()[-30:].encode() not in held
    assert link.secret not in held and link.secret.hex().encode() not in held


def test_every_altered_link_is_refused_and_a_pasted_one_is_not(portal):
    text = (link := portal.invite()).text()
    for place in range(text.index("#") + 1, len(text)):
        for altered in (text[:place] + "AB"[text[place] == "A"] + text[place + 1 :], text[:place]):
            with pytest.raises(JoinError, match="altered") as refusal:
                Link.parse(altered)
            assert text[-20:-5] not in str(refusal.value)
    for pasted in (f" {text}\r\n", f"<{text}>", f"{text[:-20]}\n{text[-20:]}"):
        assert Link.parse(pasted) == link
    assert link.secret.hex() not in repr(link) and repr(link.secret) not in repr(link)


@pytest.mark.parametrize("state", ["spent", "expired", "withdrawn", "unknown"])
def test_a_link_that_is_over_says_why_and_leaves_nothing(portal, state):
    link = portal.invite(expires_s=0.01 if state == "expired" else 60)
    if state == "spent":
        portal.join(link, "first")
    elif state == "withdrawn":
        Invitations(portal.site).withdraw(link.text())
    elif state == "unknown":
        link = Link(link.portal, link.site_key, bytes(18))
    time.sleep(0.02)
    with pytest.raises(Refused) as refusal:
        portal.join(link)
    assert refusal.value.code == state and "pi" not in portal.names() and not list(portal.folder.glob("pi.*"))
    assert Invitations(portal.site).listing()[0]["state"] == state.replace("unknown", "open")


@pytest.mark.parametrize("uses", [1, 3])
def test_racing_uses_admit_only_as_many_as_the_link_has(portal, uses):
    link, together = portal.invite(uses=uses), threading.Barrier(8)

    def race(number):
        site, application = Site(portal.site.folder), apply(link, f"pi-{number}")
        together.wait()
        try:
            return admission.answer(site, application).credential and "in"
        except Refused as refusal:
            return refusal.code

    assert sorted(ThreadPoolExecutor(8).map(race, range(8))) == ["in"] * uses + ["spent"] * (8 - uses)
    assert len(portal.names()) == uses


def test_a_taken_name_or_a_mistake_spends_no_use(portal):
    portal.site.enroll("device", ["Pi"])
    link = portal.invite()
    for name in ("pi", "manager"):
        with pytest.raises(Refused, match="is taken"):
            portal.join(link, name)
    with pytest.raises(ConfigError, match="has no handlers"):
        portal.join(link, "other", handlers={"a": ["cat"]})
    with pytest.raises(ConfigError, match="epsilon"):
        portal.join(link, "other", epsilon=-1.0)
    with pytest.raises(Refused, match="cannot be used"):
        admission.answer(portal.site, apply(link, "../other"))
    assert portal.join(link, "other", epsilon=1.0).epsilon == 1
    with pytest.raises(ConfigError, match="already holds"):
        portal.join(portal.invite(), "other")


def test_only_a_link_for_one_agent_hands_on_a_revoked_name(portal):
    portal.site.enroll("seller", ["ann"])
    portal.site.revoke(["ann"])
    with pytest.raises(Refused, match="is taken"):
        portal.join(portal.invite("seller", uses=2), "ann")
    assert portal.join(portal.invite("seller"), "ann").name == "ann"
    assert [path.name for path in portal.site.renew(["ann"])] == ["ann.crt"]


def test_a_machines_own_where_keeps_the_invitations_other_parameters(portal):
    link = portal.invite("seller", {"where": {"district": ["north"], "floor": ["1"]}})
    assert portal.join(link, where={"floor": ["2"]}).where == {"district": ["north"], "floor": ["2"]}


def test_a_lost_answer_is_had_again_but_only_for_the_same_keys(portal):
    def lose(answer):
        if answer.credential:
            raise JoinError("lost")

    link, portal.change = portal.invite(), lose
    with pytest.raises(JoinError, match="lost"):
        portal.join(link)
    with pytest.raises(JoinError, match="lost"):
        portal.join(portal.invite(), "other")
    portal.change = lambda answer: None
    portal.site.revoke(["other"])
    assert portal.join(portal.invite(), "other").name == "other"
    sign_key = portal.join(link).identity.codec().me.sign_key
    assert portal.names().count("pi") == 1
    with pytest.raises(Refused, match="used up"):
        admission.answer(portal.site, apply(link, "pi", sign_key=sign_key))


@pytest.mark.parametrize("keys", [{"box_key": bytes(32)}, {"sign_key": bytes(32)}, {"tls_key": "no key"}])
def test_keys_that_are_none_are_refused(portal, keys):
    with pytest.raises(Violation):
        admission.answer(portal.site, apply(portal.invite(), "pi", **keys))
    assert not portal.names()


def test_a_browser_can_only_be_a_seller_and_renewing_leaves_it_alone(portal):
    with pytest.raises(Refused, match="hushmatch join"):
        admission.answer(portal.site, apply(portal.invite(), "ann", tls_key=""))
    assert "certificate" not in admission.answer(portal.site, apply(portal.invite("seller"), "ann", tls_key="")).broker
    assert "ann" not in [path.stem for path in portal.site.renew()]


def test_join_trusts_only_the_pinned_site(portal, monkeypatch):
    link, answers = portal.invite(), []
    portal.signer = Signer(bytes(32))
    with pytest.raises(JoinError, match="not the site that made this link"):
        portal.join(link)
    portal.signer = portal.site.signer
    monkeypatch.setattr(joining, "_post", lambda *sent: answers.append(portal.post(*sent)) or answers[0])
    with pytest.raises(JoinError, match="old answer"):
        portal.join(link)


@pytest.mark.parametrize(
    "settings",
    [
        {"handlers": {"a": ["touch", "x"]}},
        {"policy": "os:system"},
        {"store": "/elsewhere"},
        {"edge": "mqtts://a:1"},
        {"epsilon": 100},
    ],
)
def test_no_site_can_make_a_config_run_code_or_spend_more(portal, settings):
    with pytest.raises(ConfigError, match="cannot set"):
        portal.invite("supplier", settings)
    portal.change = lambda answer: answer.settings.update(settings)
    with pytest.raises(JoinError, match=next(iter(settings))):
        portal.join(portal.invite("supplier"))
    assert not portal.names()


def test_a_sites_text_stays_text_and_names_no_file(portal):
    where = {'a"\n[collectors]\nx = ["id"]\\1\x7f': ['"]}\nrank = "os:system"\n#', "#[collectors]\n", "Москва"]}
    portal.change = lambda answer: answer.broker.update(ca_file="/etc/passwd", key_file="/etc/passwd")
    config = portal.join(portal.invite("seller", {"where": where}), collectors={"load": ["true"]})
    assert config.where == where and list(config.collectors) == ["load"]
    assert not (config.rank or config.broker.ca_file or config.broker.key_file)


def test_a_feature_cannot_smuggle_a_table_in(portal):
    smuggled = {'cells = 2\n[[jobs]]\nkind = "a"\nsource = ["id"]\nevery_s': 1}
    portal.change = lambda answer: (
        answer.settings["features"][-1].update(smuggled) or answer.settings["features"][-1].pop("cells")
    )
    with pytest.raises(ConfigError, match="unknown key"):
        portal.join(portal.invite())


def test_a_shared_password_stays_on_the_server(portal, tmp_path):
    (password := tmp_path / "password").write_text("hunter2")
    login = {"urls": ["mqtts://127.0.0.1:1"], "username": "all", "password_file": str(password)}
    portal.site = Site.create(tmp_path / "hosted", login, own_broker=True)
    portal.signer, link = portal.site.signer, portal.invite(settings={"direct": True})
    portal.change = lambda answer: "password" not in json.dumps(list(answer.broker.values())) or pytest.fail()
    with pytest.raises(JoinError, match="--password-file"):
        portal.join(link)
    config = portal.join(link, login={"password_file": str(password)})
    assert (config.broker.username, config.broker.password()) == ("all", "hunter2") and config.edge_tls.certificate


@pytest.mark.parametrize("folder", ["site", "new", "damaged"])
def test_a_restore_brings_no_link_back(portal, tmp_path, folder):
    spent, withdrawn = portal.invite(), portal.invite()
    back_up(portal.site, tmp_path / "backup")
    portal.join(spent, "first")
    Invitations(portal.site).withdraw(withdrawn.text())
    if folder == "damaged":
        (portal.site.folder / "register.json").write_text("{")
        folder = "site"
    restore(tmp_path / "backup", tmp_path / folder)
    portal.site = Site(tmp_path / folder)
    for link in (spent, withdrawn):
        with pytest.raises(Refused):
            portal.join(link)
