import pytest

from hushmatch.agents.config.file import load_config
from hushmatch.agents.site import Site
from hushmatch.agents.site.backup import back_up
from hushmatch.agents.site.renewals import Renewals
from hushmatch.agents.site.restore import restore
from hushmatch.broker import certificates


@pytest.fixture
def site(tmp_path):
    made = Site.create(tmp_path / "site", {"urls": ["mqtts://127.0.0.1:8883"]})
    made.enroll("device", ["pi"])
    return made


def ending(site):
    return load_config(site.renew(["pi"], days=10)[0]).broker.certificate


def test_the_register_goes_by_what_the_agent_shows_and_asking_again_adds_nothing(site):
    renewals, old = Renewals(site), ending(site)
    fresh = renewals.renew([old])[old]
    assert renewals.renew([old]) == {old: fresh} and len(site.register()[-1].serials) == 3
    assert site.register()[-1].expires == certificates.expiry(old)
    assert not renewals.renew([fresh]) and site.register()[-1].expires == certificates.expiry(fresh)


def test_a_restored_site_renews_and_can_revoke_a_certificate_that_it_had_lost(site, tmp_path):
    back_up(site, tmp_path / "backup")
    old = ending(site)
    restore(tmp_path / "backup", tmp_path / "new")
    fresh = Renewals(restored := Site(tmp_path / "new")).renew([old])[old]
    restored.revoke(["pi"])
    listed = certificates.revoked_serials((restored.broker.folder / "revoked.crl").read_text())
    assert {certificates.serial(old), certificates.serial(fresh)} <= listed


def test_a_revoked_or_foreign_certificate_is_not_renewed(site):
    old = ending(site)
    foreign = certificates.Authority.create("other").issue(
        certificates.common_name(old), certificates.public_key(old), 1
    )
    assert not Renewals(site).renew([foreign, "junk"])
    site.revoke(["pi"])
    assert not Renewals(site).renew([old])
