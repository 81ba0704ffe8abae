"""The phone seller's page, in Chromium, against a real portal, Mosquitto and Python buyers."""

import contextlib
import gzip
import io
import itertools
import json
import math
import random
import shutil
import signal
import subprocess
import time
from collections import Counter

import pytest
from browsers import PATIENCE_S, TALLINN, TONE_DB, Phone
from phone_market import Market, Shop, rows_of, task
from PIL import ExifTags, Image
from rig import ROOT, Processes, need, wait_until
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

from hushmatch.agents import Task
from hushmatch.protocol.joining import Link

PAGE = ROOT / "cli/portal/page"
STATUS = "[role=status]"
A_FEW_ROUNDS_S = 2
SET_HIDDEN = """
Object.defineProperty(document, "hidden", { value: arguments[0], configurable: true });
document.dispatchEvent(new Event("visibilitychange"));
"""
FAIL_TO_STORE_A_SALE = """
const put = IDBObjectStore.prototype.put;
IDBObjectStore.prototype.put = function (value, key) {
  return value?.stage === "offered" ? this.transaction.abort() : put.call(this, value, key);
};
"""
NOTE_MESSAGE_SIZES = """
const send = WebSocket.prototype.send;
window.sizes = [];
WebSocket.prototype.send = function (data) { sizes.push(data.byteLength); send.call(this, data); };
"""


@pytest.fixture(scope="module")
def running_market(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("market")) as processes, Market(processes) as market:
        yield market


@pytest.fixture
def market(running_market):
    yield running_market
    running_market.mend_network()


@pytest.fixture
def new_phone(tmp_path):
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **prefs: stack.enter_context(Phone(tmp_path / f"phone-{next(numbers)}", *flags, **prefs))


@pytest.fixture
def phone(new_phone):
    return new_phone()


@pytest.fixture
def new_shop(market):
    with contextlib.ExitStack() as stack:
        yield lambda name: stack.enter_context(Shop(market, name))


def metres_between(position, latitude, longitude):
    east = (position["longitude"] - longitude) * math.cos(math.radians(latitude))
    return 111_320 * math.hypot(position["latitude"] - latitude, east)


def wait_for_offline_copy(phone):
    phone.driver.execute_async_script("navigator.serviceWorker.ready.then(() => arguments[0]())")


def what_is_kept(phone):
    return phone.driver.execute_async_script(
        "Promise.all([indexedDB.databases(), caches.keys(), navigator.serviceWorker.getRegistrations()])"
        ".then((kept) => arguments[0](kept.map((each) => each.length)))"
    )


def test_the_committed_page_is_a_fresh_build(tmp_path):
    source = shutil.copytree(ROOT / "js", tmp_path / "js", ignore=shutil.ignore_patterns("node_modules"))
    subprocess.run([need("npm"), "install", "--no-audit", "--no-fund", "--ignore-scripts"], cwd=source, check=True)
    subprocess.run([need("npm"), "run", "build"], cwd=source, check=True)
    fresh = tmp_path / PAGE.relative_to(ROOT)
    built, committed = ({file.name: file.read_bytes() for file in folder.iterdir()} for folder in (fresh, PAGE))
    assert built.keys() == committed.keys()
    assert [name for name in built if built[name] != committed[name]] == [], "run `npm run build` in js"


def test_the_page_is_small_and_keeps_its_libraries_licences():
    files = [file.read_bytes() for file in PAGE.iterdir()]
    assert sum(len(gzip.compress(file)) for file in files) < 200_000
    assert not any(word in file for file in files for word in (b"sourceMappingURL", b"node_modules"))
    assert all(f"/*! {name} " in (PAGE / "page.js").read_text() for name in ("preact", "@noble/curves"))


def test_three_phones_join_by_one_link_sell_lose_the_network_reload_and_agree_with_the_buyer(
    market, new_phone, new_shop
):
    link, city = market.link(uses=3), new_shop("city")
    prices = {"sound_level": 0.25, "position": 0.1, "photo": 5, "question": 2}
    params = {"photo": {"prompt": "The street"}, "question": {"text": "Is it raining?"}}
    city.buy(*(task(name, price, sellers=3, **params.get(name, {})) for name, price in prices.items()))
    phones = {name: new_phone() for name in ("ana", "ben", "cy")}
    for name, phone in phones.items():
        phone.join(link, name)
        assert "#" not in phone.driver.current_url
        Select(phone.field("Each sensor task reads at most")).select_by_visible_text("once an hour")
        phone.switch("Sound level").click()
        phone.switch("Position").click()
        phone.sees("2 sales")
        phone.take_photo()
        wait_for_offline_copy(phone)

    market.slow_uplink(30_000)
    phones["ana"].tap("Sell this photo")
    phones["ana"].sees("1 still unsent")
    market.lose_network()
    for name, phone in phones.items():
        phone.sees("Offline", STATUS)
        if name != "ana":
            phone.tap("Sell this photo")
        phone.answer("Is it raining?", f"Not on {name} ☀")
        phone.sees("Take back", ".task:has(.question)")
        phone.driver.refresh()
        phone.sees("Offline", STATUS)
        assert f"Not on {name} ☀" in phone.text("#tasks") and phone.text(".figure") == "0.35"
    assert phones["ana"].texts(".fate.unsent") == ["Unsent"] and not city.data("photo")
    phones["ana"].tap("Leave and erase everything")
    phones["ana"].sees("1 delivery still unsent will be lost", "dialog")
    phones["ana"].tap("Stay")

    market.mend_network()
    for name, phone in phones.items():
        phone.sees("4 sales")
        saved = Counter((int(r["round"]), r["task"], float(r["amount"])) for r in rows_of(phone.saved_receipts()))
        assert saved == city.receipts(name) and phone.text(".figure") == "7.35" and "unsent" not in phone.text()
        assert not phone.is_recording() and phone.fits_the_screen()
        loaded = phone.run("return performance.getEntriesByType('resource').map((entry) => entry.name)")
        assert loaded and all(url.startswith(market.url) for url in loaded)
        errors = [entry for entry in phone.driver.get_log("browser") if entry["level"] == "SEVERE"]
        assert [error for error in errors if error["source"] != "network"] == []
    assert sorted(city.receives("question", 3)) == [f"Not on {name} ☀" for name in phones]
    assert [Image.open(io.BytesIO(jpeg)).format for jpeg in city.receives("photo", 3)] == ["JPEG"] * 3
    assert city.data("sound_level") == pytest.approx([TONE_DB] * 3, abs=1.5)
    [position] = {json.dumps(position) for position in city.data("position")}
    assert json.loads(position)["precision_m"] == 1000 and 1 < metres_between(json.loads(position), *TALLINN) < 710


def test_nothing_is_read_before_consent_nor_while_paused_underpaid_or_hidden(market, phone, new_shop):
    shop = new_shop("mapper")
    shop.buy(task("position", 2), task("sound_level"), task("photo"))
    phone.join(market.link(), "dee")
    phone.sees("Position")
    time.sleep(A_FEW_ROUNDS_S)
    assert phone.sensors_used() == [] and shop.deliveries == [] and phone.texts(".task :checked") == []

    phone.tap("Pause")
    phone.switch("Position").click()
    phone.sees("Paused.", ".task")
    phone.type("Minimum price", "lots" + Keys.ENTER)
    phone.sees("Write a number")
    phone.type("Minimum price", "2,5" + Keys.ENTER)
    phone.tap("Resume")
    phone.sees("less than your minimum")
    time.sleep(A_FEW_ROUNDS_S)
    assert shop.deliveries == [] and phone.sensors_used() == ["geolocation"]  # That one asked for permission.

    Select(phone.field("Each sensor task reads at most")).select_by_visible_text("once every 10 seconds")
    Select(phone.field("Give my position as")).select_by_visible_text("a 100 m square")
    phone.type("Minimum price", "2,0" + Keys.ENTER)
    [first] = shop.receives("position")
    phone.sees("1 sale")
    assert first["precision_m"] == 100 and metres_between(first, *TALLINN) < 71
    phone.run(SET_HIDDEN, True)
    phone.sees("Paused.", ".task")
    sold = len(shop.deliveries)
    time.sleep(10 + A_FEW_ROUNDS_S)
    assert len(shop.deliveries) == sold

    phone.move_to(first["latitude"] + 0.0003, first["longitude"] - 0.0006)  # This is 47 m away, in the same cell.
    phone.run(SET_HIDDEN, False)
    assert shop.receives("position", sold + 1)[-1] == first
    assert set(phone.sensors_used()) == {"geolocation"}


def test_a_2_mb_photo_outlasts_a_locked_screen_and_arrives_without_its_exif(market, phone, new_shop, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Make], exif[ExifTags.Base.Orientation] = "TellTale", 6
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (59.0, 26.0, 13.0)}
    noise = Image.frombytes("RGB", (2000, 1500), random.Random(0).randbytes(9_000_000))
    noise.save(path := tmp_path / "taken.jpg", exif=exif, quality=95)
    (shop := new_shop("gallery")).buy(task("photo", prompt="A wall"))
    phone.join(market.link(), "eli")
    phone.switch("A wall").click()
    phone.find("//input[@type='file']").send_keys(str(path))
    market.slow_uplink(1_000_000)
    phone.tap("Sell this photo")
    phone.sees("1 still unsent")
    phone.lock()
    market.lose_network()
    market.mend_network()
    assert shop.deliveries == []
    phone.unlock()
    phone.sees("1 sale")
    time.sleep(A_FEW_ROUNDS_S)
    [jpeg] = shop.receives("photo")
    photo = Image.open(io.BytesIO(jpeg))
    assert len(jpeg) > 2_000_000 and photo.size == (1500, 2000) and not photo.getexif() and b"TellTale" not in jpeg


def offer_noise(phone, folder):
    Image.frombytes("RGB", (2000, 1500), random.Random(0).randbytes(9_000_000)).save(folder / "noise.jpg", quality=95)
    phone.switch("Photo").click()
    phone.find("//input[@type='file']").send_keys(str(folder / "noise.jpg"))
    phone.tap("Sell this photo")


def test_a_photo_that_arrives_too_late_goes_back_to_its_owner(market, phone, new_shop, tmp_path):
    (shop := new_shop("hasty")).buy(Task("photo", price=1, max_spend=9, deliver_within_s=15))
    phone.command("Page.addScriptToEvaluateOnNewDocument", source=NOTE_MESSAGE_SIZES)
    phone.join(market.link(), "max")
    market.slow_uplink(100_000)
    offer_noise(phone, tmp_path)
    phone.sees("Sending; keep this page open")
    market.lose_network()
    time.sleep(20)
    market.mend_network()
    phone.sees("did not reach the buyer in time")
    phone.driver.refresh()
    phone.sees("Connected", STATUS)
    assert shop.deliveries == [] and phone.texts(".fate.unpaid") == ["Not sold"]
    phone.tap("Offer again")
    phone.sees("1 sale")
    assert len(shop.receives("photo")[0]) > 2_000_000 and phone.run("return Math.max(...sizes)") <= 2**16


def test_a_full_store_stops_the_selling_and_keeps_the_photo(market, phone, new_shop, tmp_path):
    (shop := new_shop("hoarder")).buy(task("photo"))
    phone.join(market.link(), "ned")
    phone.run(FAIL_TO_STORE_A_SALE)
    offer_noise(phone, tmp_path)
    phone.sees("could not store")
    phone.driver.refresh()
    phone.sees("1 sale")
    assert len(shop.receives("photo")) == 1


def test_a_platform_that_has_stopped_is_not_shown_as_connected(market, phone):
    phone.join(market.link(), "oli")
    market.platform.send_signal(signal.SIGSTOP)
    try:
        phone.sees("Market closed", STATUS)
    finally:
        market.platform.send_signal(signal.SIGCONT)
    phone.sees("Connected", STATUS)


def test_consent_covers_neither_another_question_nor_a_lower_price(market, phone, new_shop):
    shop, asked = new_shop("pollster"), {"text": "Tea?", "choices": ["Yes", "No\nthanks"]}
    shop.buy(task("question", 3, **asked))
    phone.join(market.link(), "fay")
    phone.tap("Pause")
    phone.switch("Tea?").click()
    phone.tap("Yes")
    phone.tap("Sell this answer")
    shop.buy(task("question", 1, **asked), task("question", 3, text="Coffee?", choices=asked["choices"]))
    phone.sees("lowered the price from 3")
    phone.tap("Resume")
    time.sleep(A_FEW_ROUNDS_S)
    assert shop.deliveries == [] and phone.texts(".task :checked") == []

    phone.switch("Tea?").send_keys(Keys.SPACE)
    phone.sees("Sell this answer")
    controls = phone.controls()
    assert ("switch", "Question for pollster, Pays 1") in controls and all(name for _, name in controls)
    ActionChains(phone.driver).send_keys(Keys.TAB, Keys.DOWN, Keys.TAB, Keys.ENTER).perform()
    phone.sees("1 sale")
    assert shop.receives("question") == ["No\nthanks"] and phone.text(".figure") == "1"
    assert "Tea?" in phone.run("return document.activeElement.closest('.task').innerText")


def test_a_refused_permission_is_explained_and_the_task_goes_off(market, phone, new_shop):
    new_shop("nosy").buy(task("sound_level"), task("position"), task("photo"))
    phone.join(market.link(), "gus")
    phone.switch("Position").click()
    phone.sees("1 sale")
    for sensor in ("microphone", "camera", "geolocation"):
        phone.permit(sensor, "denied")
    phone.switch("Sound level").click()
    phone.switch("Photo").click()
    phone.tap("Open camera")
    for sensor in ("microphone", "camera", "location"):
        phone.sees(f"not allowed to use your {sensor}", ".task")
    assert phone.texts(".task :checked") == []


def test_buyers_text_stays_text_and_a_flood_of_tasks_buries_nobody(market, phone, new_shop):
    markup, formula = "<img src=x onerror=alert(1)>", '=HYPERLINK("x");@SUM(1)'
    (shop := new_shop("vandal")).buy(
        task("question", text=formula),
        task("question", text=markup, choices=[markup, 7], **{markup: markup}),
        task("photo", prompt="abc\u202edef\u2066" + "W" * 3000),
        task("question", text={"not": "text"}),
        Task("position", deliver_within_s=1),
    )
    new_shop("flood").buy(*(task("question", text=f"Number {n}?") for n in range(2000)))
    phone.join(market.link(settings={"where": {markup: [markup]}}), "hal")
    phone.sees("Show more from flood (1994)")
    phone.switch("onerror").click()
    phone.tap("2 tasks that this phone cannot do")
    phone.tap("Show all")
    shown = phone.text()
    assert shown.count(markup) == 4 and "abcdef" + "W" * 3000 in shown and "too little time" in shown
    assert phone.texts("img") == [] and len(phone.texts(".task")) == 9 and phone.fits_the_screen()
    phone.answer("HYPERLINK", markup)
    phone.sees("1 sale")
    assert shop.receives("question") == [markup] and phone.texts("img") == []
    assert [row["asked"] for row in rows_of(phone.saved_receipts())] == ["'=HYPERLINK(\"x\");'@SUM(1)"]


def test_a_second_tab_takes_over_from_a_frozen_one_and_sees_the_erasure(market, phone, new_shop):
    (shop := new_shop("survey")).buy(task("question", text="Well?"))
    phone.join(link := market.link(), "ivy")
    first = phone.driver.current_window_handle
    phone.lock()
    phone.driver.switch_to.new_window("tab")
    phone.open(link)
    phone.sees("Open in another tab")
    phone.tap("Sell in this tab")
    phone.answer("Well?", "Very")
    phone.sees("1 sale")
    assert shop.receives("question") == ["Very"] and phone.text("h1") == "ivy" and "#" not in phone.driver.current_url

    assert what_is_kept(phone) == [1, 1, 1]
    second = phone.driver.current_window_handle
    phone.driver.switch_to.window(first)
    phone.unlock()
    phone.tap("Sell in this tab")
    phone.sees("1 sale")
    phone.driver.switch_to.window(second)
    phone.sees("Open in another tab")
    phone.driver.switch_to.window(first)
    phone.tap("Leave and erase everything")
    phone.tap("Erase")
    phone.sees("You have left")
    phone.driver.switch_to.window(second)
    phone.sees("You have left")
    wait_until(lambda: what_is_kept(phone) == [0, 0, 0], PATIENCE_S, "the erasure")
    phone.driver.refresh()
    phone.sees("You need an invitation")


def test_the_offline_copy_does_not_hold_back_an_upgrade(market, phone):
    phone.join(market.link(), "ida")
    wait_for_offline_copy(phone)
    phone.driver.execute_async_script(
        "caches.keys().then(([name]) => caches.open(name))"
        ".then((cache) => cache.put('./', new Response(new Blob(['<main>Older</main>'], {type: 'text/html'}))))"
        ".then(arguments[0])"
    )
    phone.driver.refresh()
    phone.sees("Connected", STATUS)
    market.lose_network()
    phone.driver.refresh()
    assert phone.text() == "Older"


def test_a_forgotten_phone_joins_again_and_a_revoked_one_keeps_its_receipts(market, phone, new_shop):
    new_shop("census").buy(task("question", text="Here?"))
    phone.join(market.link(), "jo")
    phone.answer("Here?", "Yes")
    phone.sees("1 sale")
    market.forget("jo")
    phone.sees("no longer knows this phone")
    phone.open(market.link())
    phone.tap("Join again")
    phone.answer("Here?", "Still")
    phone.sees("2 sales")

    market.revoke("jo")
    phone.sees("has removed this phone")
    phone.open(market.link())
    phone.sees("has removed this phone")
    assert len(rows_of(phone.saved_receipts())) == 2 and phone.texts("[role=switch]") == []
    phone.tap("Leave and erase everything")
    phone.tap("Erase")
    phone.tap("Use the link that you opened")
    phone.tap("Join")
    phone.sees("Connected", STATUS)
    assert phone.text(".figure") == "0"


def test_each_bad_link_and_name_is_explained(market, new_phone):
    phone = new_phone("--host-resolver-rules=MAP plain.test 127.0.0.1")
    spent, withdrawn, good = market.link(), market.link(), market.link(settings={"where": {"district": ["north"]}})
    market.invitations.withdraw(withdrawn)
    (other := new_phone()).join(spent, "kim")
    elsewhere = Link(market.url, random.randbytes(32), random.randbytes(18)).text()
    for link, words in {
        spent: "used up",
        withdrawn: "was withdrawn",
        market.link(expires_s=0.001): "has expired",
        Link(market.url, market.site.signer.public, random.randbytes(18)).text(): "not known here",
        good[:-9]: "is damaged",
        elsewhere: "for another site",
        market.link("device"): "hushmatch join 'http",
        good.replace("127.0.0.1", "plain.test"): "not secure",
        market.url: "You need an invitation",
    }.items():
        phone.open(link)
        phone.sees(words)
        assert phone.fits_the_screen()
    other.open(elsewhere)
    other.sees("for another site, and was not used")

    phone.open(good)
    phone.sees("If a task names a district, it must be\nnorth")
    for name, words in {"no spaces": "Use 1 to 40", "kim": "kim is taken"}.items():
        phone.type("Your name here", name + Keys.ENTER)
        phone.sees(words)
    market.lose_network()
    phone.type("Your name here", "lou" + Keys.ENTER)
    phone.sees("does not answer")
    market.mend_network()
    phone.driver.refresh()
    phone.sees("Connected", STATUS)
    assert phone.text("h1") == "lou"


def test_blocked_storage_is_explained_and_spends_nothing(market, new_phone):
    phone = new_phone(**{"profile.default_content_setting_values.cookies": 2})
    phone.open(link := market.link())
    phone.sees("cannot store anything")
    assert phone.driver.current_url == link and market.invitations.listing()[-1]["used"] == 0
