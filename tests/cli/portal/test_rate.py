from types import SimpleNamespace

from hushmatch.cli.portal.rate import RateLimit


def at(host):
    return SimpleNamespace(client=SimpleNamespace(host=host))


def test_an_address_gets_its_burst_and_then_its_rate_and_refusals_cost_nothing():
    now = [0.0]
    rate = RateLimit(3, 2, lambda: now[0])
    assert [rate.wait_s(at("10.0.0.1")) for _ in range(5)] == [0, 0, 0, 0.5, 0.5]
    assert rate.wait_s(at("::ffff:10.0.0.1")) and not rate.wait_s(at("10.0.0.2"))
    now[0] = 0.5
    assert [rate.wait_s(at("10.0.0.1")) for _ in range(2)] == [0, 0.5]


def test_an_ipv6_network_is_one_address():
    rate = RateLimit(1, 1, lambda: 0)
    assert [rate.wait_s(at(host)) for host in ("2001:db8::1", "2001:db8::2", "2001:db8:0:1::1")] == [0, 1, 0]
