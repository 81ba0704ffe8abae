from hushmatch.broker.certificates import Authority, new_key, renews


def test_only_a_longer_lasting_twin_from_the_same_authority_renews_a_certificate():
    authority, key = Authority.create("site"), new_key()[1]
    old = authority.issue("pi", key, 10)
    assert renews(authority.issue("pi", key, 20), old, authority.certificate)
    for other in (
        authority.issue("pi", key, 5),
        authority.issue("other", key, 20),
        authority.issue("pi", new_key()[1], 20),
        authority.issue("pi", key, 20, ["hub"]),
        Authority.create("site").issue("pi", key, 20),
        "",
    ):
        assert not renews(other, old, authority.certificate)
