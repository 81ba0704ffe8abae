import re
import urllib.error
import urllib.request

import psutil
import pytest
from browsers import Phone, chromium
from rig import cli, wait_until


@pytest.fixture
def browser(tmp_path):
    with chromium(tmp_path / "profile", "--window-size=1200,900") as driver:
        yield driver


def address(process):
    return wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+/", process.log.read_text()), 60)[0]


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)", selector
    )


def test_the_demos_page_is_live_and_loads_nothing_from_outside(processes, browser):
    demo = processes.hushmatch("demo", "--dashboard", "--seconds", 60)
    browser.get(url := address(demo))
    wait_until(lambda: len(texts(browser, ".chip.up")) == 21 and len(texts(browser, ".cell")) == 512, 40)
    wait_until(lambda: "old-town" in texts(browser, "main")[0])
    before = texts(browser, "strong")
    wait_until(lambda: texts(browser, "strong") != before)
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map((e) => e.name)")
    assert loaded and all(name.startswith(url) for name in loaded) and browser.get_log("browser") == []
    assert {c.laddr.ip for c in psutil.Process(demo.pid).net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
    with pytest.raises(urllib.error.HTTPError, match="400"):
        urllib.request.urlopen(urllib.request.Request(url + "status.json", headers={"Host": "rebound.example"}))
    demo.terminate()
    assert demo.wait(30) == 0 and "ε = 3 each" in demo.log.read_text()
    wait_until(lambda: "does not answer" in "".join(texts(browser, ".warning")))


def test_the_demos_link_makes_its_visitor_a_seller(processes, tmp_path):
    demo = processes.hushmatch("demo", "--dashboard", "--seconds", 200)
    with Phone(tmp_path / "phone") as phone:
        phone.open(address(demo))
        link = phone.find("//a[contains(@href, '#')]").get_attribute("href")
        assert link in demo.log.read_text()
        phone.join(link, "visitor")
        phone.switch("weather").click()
        phone.tap("Cloudy")
        phone.tap("Sell this answer")
        phone.switch("Sound level").click()
        phone.sees("2 sales")
        wait_until(lambda: "bought question from visitor: 'Cloudy'" in demo.log.read_text())


def test_a_sites_page_shows_who_dropped_out_and_keeps_users_text_as_text(processes, browser):
    site, markup = processes.site(scheme="mqtts", interval=0), "<img src=x onerror=alert(1)>"
    [buyer] = site.enroll("buyer", ["city"])
    buyer.write_text(buyer.read_text() + f'[[tasks]]\nname = "{markup}"\nsellers = 2\nscorer = ["cat"]\n')
    sellers = site.enroll("seller", ["steady", "flaky"], {"collectors": {markup: ["echo", "1"]}})
    processes.hushmatch("run", site.path("platform"), buyer, sellers[0])
    flaky = processes.hushmatch("run", sellers[1])
    browser.get(address(processes.hushmatch("dashboard", site.folder, "--port", 0)))
    wait_until(lambda: "flaky" in texts(browser, ".chip.up") and markup in texts(browser, "td"))
    processes.kill(flaky)
    wait_until(
        lambda: "missed the deadline" in texts(browser, "td") and texts(browser, ".chip.down") == ["manager", "flaky"]
    )
    assert texts(browser, "img") == [] and "flaky" in cli("status", site.folder, ok=False).out
