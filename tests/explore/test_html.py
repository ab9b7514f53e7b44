"""The HTML report, in a real browser."""

import os

import pytest
from click.testing import CliRunner
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

from imagelint.cli.main import cli
from sample_images.miniature import ARCHIVE
from tests.support.missing_tools import require
from tests.support.scene import SYSTEM, Scene

MARKUP = "\"'><img src=x onerror=document.title=1><script>&amp;<!--"


@pytest.fixture(scope="module")
def browser():
    chromium, driver = require("chromium"), require("chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync window-size=1200,900" + " no-sandbox" * (
        os.geteuid() == 0
    )
    for flag in flags.split():
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as running:
        yield running


def open_report(browser, directory, *arguments):
    page = directory / "report.html"
    CliRunner().invoke(cli, ["scan", *map(str, arguments), "--format", f"html={page}"])
    browser.get_log("browser")
    browser.get(page.as_uri())
    assert browser.get_log("browser") == []  # a refused style, script or request would show here


def texts(browser, selector):
    """Return the text of each visible match, in one round trip."""
    visible = "[...document.querySelectorAll(arguments[0])].filter((item) => item.checkVisibility())"
    return browser.execute_script(
        f"return {visible}.map((item) => item.innerText ?? item.textContent)", selector
    )


def test_the_conflict_is_drawn_and_explained(browser, tmp_path):
    open_report(browser, tmp_path, ARCHIVE)
    (culprit,), (broken,) = texts(browser, ".box.culprit"), texts(browser, ".edge.broken")
    assert "libibverbs.so.1.15.60.0" in culprit and "layer 3" in culprit
    assert "IBVERBS_PRIVATE_34" in broken
    assert len(texts(browser, "svg .heading")) == 2
    assert "libibverbs.so.1.14.56.0" in texts(browser, ".box.unused")[0]
    (finding,) = texts(browser, ".finding")
    assert all(
        text in finding for text in ("Safe fix", "passed over", "layer 2: RUN ./install-network-stack")
    )


def test_the_replay_command_fails_as_the_page_says(browser, tmp_path):
    open_report(browser, tmp_path, ARCHIVE)
    command = browser.find_element(By.XPATH, "//summary[.='Replay']/../pre").get_property("textContent")
    result = CliRunner().invoke(cli, command.removeprefix("imagelint "))
    assert texts(browser, ".loader")[0] in " ".join(result.stdout.split())


def test_filters(browser, tmp_path):
    scene = Scene(tmp_path)
    scene.library(f"{SYSTEM}/libv.so.1", defines=["f@@V1"])
    scene.program("/usr/bin/lost", needed=["libgone.so.3"])
    scene.program("/usr/bin/newer", needed=["libv.so.1"], calls=["libv.so.1:f@V2"])
    scene.program("/opt/tools/aside", needed=["libaside.so.1"])
    open_report(browser, tmp_path, scene.image(), "--notes")

    def shown():
        return sorted(text.split()[:2] for text in texts(browser, ".finding > summary"))

    lost, newer, aside = (
        ["error", "missing-library"],
        ["error", "missing-version"],
        ["note", "missing-library"],
    )
    assert shown() == [lost, newer, aside]
    Select(browser.find_element(By.ID, "rule")).select_by_value("missing-library")
    assert shown() == [lost, aside]
    browser.find_element(By.CSS_SELECTOR, "input[value=error]").click()
    assert (shown(), texts(browser, "#shown")) == ([aside], ["1 of 3 shown"])
    browser.find_element(By.CSS_SELECTOR, "input[value=error]").click()
    Select(browser.find_element(By.ID, "rule")).select_by_value("")
    browser.find_element(By.ID, "search").send_keys("LIBV.so newer")
    assert shown() == [newer]
    browser.find_element(By.ID, "search").send_keys(Keys.BACKSPACE * 13)
    browser.find_element(By.ID, "expand").click()
    assert len(browser.find_elements(By.CSS_SELECTOR, ".finding[open]")) == 3


def test_names_with_markup_stay_text(browser, tmp_path):
    scene = Scene(tmp_path / MARKUP)
    scene.program(f"/usr/bin/{MARKUP}", needed=[f"</svg></title>{MARKUP}\u202e"])
    scene.config["history"] = [f"RUN </td></script>{MARKUP}"]
    open_report(browser, tmp_path, scene.image())
    assert MARKUP in texts(browser, ".message")[0] and MARKUP in browser.title
    assert "\u202e" not in browser.page_source
    assert [len(browser.find_elements(By.TAG_NAME, name)) for name in ("img", "script")] == [0, 1]


def test_the_page_admits_no_other_script(browser, tmp_path):
    open_report(browser, tmp_path, ARCHIVE)
    page = tmp_path / "report.html"
    page.write_text(page.read_text().replace("<main>", "<main><script>document.title = 'ran'</script>"))
    browser.refresh()
    assert browser.title != "ran"
    assert "Content Security Policy" in browser.get_log("browser")[0]["message"]


def test_credentials_in_the_history_stay_off_the_page(tmp_path):
    scene = Scene(tmp_path)
    scene.program("/usr/bin/lost", needed=["libgone.so.3"])
    command = "RUN |2 HF_TOKEN={0} V=3 /bin/sh -c pip install -i https://{0}@example.com/x --password {0} pkg"
    scene.config["history"] = [command.format("s3:cr@t")]
    page = CliRunner().invoke(cli, ["scan", str(scene.image()), "--format", "html"]).stdout
    assert "s3:cr" not in page
    assert "***@example.com/x --password *** pkg" in page
