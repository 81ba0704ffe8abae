"""Chromium, as a desktop and as a phone."""

import contextlib
import math
import os
import struct
import wave

from rig import need, wait_until
from selenium import webdriver
from selenium.webdriver.common.by import By

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
CONTROLS = "button", "switch", "radio", "textbox", "combobox"
PATIENCE_S = 60
TONE_DB = -20
TALLINN = 59.43696, 24.75353
# This runs before the page does, and notes each use of a sensor.
WATCH_SENSORS = """
window.uses = []; window.streams = [];
const { mediaDevices, geolocation } = navigator;
const open = mediaDevices?.getUserMedia.bind(mediaDevices), locate = geolocation.getCurrentPosition.bind(geolocation);
if (open) mediaDevices.getUserMedia = async (wanted) => {
  uses.push(wanted.audio ? "microphone" : "camera");
  streams.push(await open(wanted));
  return streams.at(-1);
};
geolocation.getCurrentPosition = (...rest) => { uses.push("geolocation"); locate(...rest); };
"""


def chromium(profile, *flags, **experimental):
    options = webdriver.ChromeOptions()
    options.binary_location = need("chromium")
    for flag in (*FLAGS.split(), f"--user-data-dir={profile}", *flags, *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(flag)
    for name, value in experimental.items():
        options.add_experimental_option(name, value)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(need("chromedriver")))


def write_tone(path):
    """Ten seconds of a sine whose root mean square is `TONE_DB` below full scale."""
    peak = 32767 * math.sqrt(2) * 10 ** (TONE_DB / 20)
    cycle = struct.pack("<48h", *(round(peak * math.sin(math.tau * n / 48)) for n in range(48)))
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 48000, 0, "NONE", ""))
        file.writeframes(cycle * 10_000)
    return path


class Phone(contextlib.AbstractContextManager):
    """A person in Tallinn with a phone 390 px wide. Its microphone hears a tone, and its camera sees a pattern."""

    def __init__(self, folder, *flags, **prefs):
        folder.mkdir()
        self.downloads = folder / "downloads"
        self.driver = chromium(
            folder / "profile",
            "--lang=en-GB",
            "--use-fake-device-for-media-stream",
            f"--use-file-for-fake-audio-capture={write_tone(folder / 'tone.wav')}",
            *flags,
            mobileEmulation={"deviceMetrics": {"width": 390, "height": 844, "pixelRatio": 2}},
            prefs={"download.default_directory": str(self.downloads), **prefs},
        )
        self.command("Page.addScriptToEvaluateOnNewDocument", source=WATCH_SENSORS)
        self.move_to(*TALLINN)
        for sensor in ("microphone", "camera", "geolocation"):
            self.permit(sensor, "granted")

    def __exit__(self, *error):
        with self.driver:
            print(self.text(), self.driver.get_log("browser"))

    def command(self, name, **parameters):
        return self.driver.execute_cdp_cmd(name, parameters)

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def permit(self, sensor, setting):
        self.command("Browser.setPermission", permission={"name": sensor}, setting=setting)

    def move_to(self, latitude, longitude):
        self.command("Emulation.setGeolocationOverride", latitude=latitude, longitude=longitude, accuracy=5)

    def open(self, url):
        self.driver.get("about:blank")
        self.driver.get(url)

    def lock(self):
        self.command("Page.setWebLifecycleState", state="frozen")

    def unlock(self):
        self.command("Page.setWebLifecycleState", state="active")
        self.command("Emulation.setFocusEmulationEnabled", enabled=True)

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map((e) => e.innerText)", selector)

    def text(self, selector="main"):
        return "\n".join(self.texts(selector))

    def sees(self, words, selector="main"):
        wait_until(lambda: words in self.text(selector), PATIENCE_S, f"{words!r} in {selector}")

    def find(self, xpath):
        """The first such element, once there is one, in the middle of the screen."""
        element = wait_until(lambda: self.driver.find_elements(By.XPATH, xpath), PATIENCE_S, xpath)[0]
        self.run("arguments[0].scrollIntoView({block: 'center'})", element)
        return element

    def tap(self, label, within=""):
        self.find(f'{within}//*[self::button or self::label or self::summary][normalize-space()="{label}"]').click()

    def field(self, label):
        return self.find(f'//*[@id=//label[.="{label}"]/@for]')

    def type(self, label, text):
        (field := self.field(label)).clear()
        field.send_keys(text)

    def card(self, words):
        """The XPath of the task that shows these words."""
        return f'//div[contains(@class, "card task")][contains(., "{words}")]'

    def switch(self, words):
        return self.find(f'{self.card(words)}//*[@role="switch"]')

    def join(self, link, name):
        self.open(link)
        self.type("Your name here", name)
        self.tap("Join")
        self.sees("Connected", "[role=status]")

    def answer(self, question, text):
        self.switch(question).click()
        self.find(f"{self.card(question)}//textarea").send_keys(text)
        self.tap("Sell this answer", self.card(question))

    def take_photo(self):
        self.switch("Photo").click()
        self.tap("Open camera")
        wait_until(lambda: self.run("return document.querySelector('video')?.videoWidth"), PATIENCE_S)
        self.tap("Take photo")
        self.sees("Sell this photo")

    def controls(self):
        """The role and name of each, as a screen reader is told them."""
        nodes = [node for node in self.command("Accessibility.getFullAXTree")["nodes"] if not node["ignored"]]
        return [(n["role"]["value"], n["name"]["value"]) for n in nodes if n["role"]["value"] in CONTROLS]

    def sensors_used(self):
        return self.run("return uses")

    def is_recording(self):
        return self.run("return streams.some((stream) => stream.active)")

    def fits_the_screen(self):
        return self.run("return document.documentElement.scrollWidth") == 390

    def saved_receipts(self):
        self.tap("Save receipts as CSV")
        return wait_until(lambda: list(self.downloads.glob("*.csv")), PATIENCE_S)[0].read_text("utf-8-sig")
