"""Pages in Chromium, at two widths. Screenshots are left in each test's folder."""

import os
import shutil
import signal
import subprocess
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

from dsbo import RunError
from launcher.monitoring.page_server import PageServer
from launcher.report.blocks import ChartGrid, LineChart, ReportPage
from launcher.report.html_renderer import render_page, write_page
from launcher.report.writer import write_reports
from tests.support.builders import NORTH, ROOT, SOUTH, awkward, clinics, sites, small, write
from tests.support.outputs import card, wait_for_round
from tests.support.pages import HOSTILE

CHROMIUM = shutil.which("chromium")
WIDTHS = {"desktop": 1280, "phone": 375}
REPORT = {"report": True}
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium")]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@contextmanager
def opened(browser, address, width):
    """Fails on any error or dialog, and on any request but for the page itself."""
    page, faults = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("console", lambda m: m.type in ("error", "warning") and faults.append(m.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda r: r.url != address and faults.append(r.url))
    page.goto(address)
    yield page
    assert faults == []
    page.close()


def photograph(page, name):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate(
        "[...document.querySelectorAll('figure')].every(f => f.querySelector('canvas'))"
    )
    page.screenshot(path=f"{name}.png", full_page=True)


def look_at(browser, folder, name):
    """Gives the text that a reader sees."""
    for device, width in WIDTHS.items():
        with opened(browser, Path(folder, "report.html").absolute().as_uri(), width) as page:
            photograph(page, f"{name}-{device}")
            text = page.inner_text("main")
    return text


def page_with(chart):
    return ReportPage("", [], {"Charts": [ChartGrid([chart])]})


def read_legend(page, at=None):
    """`at` puts the pointer at this share of the chart's width."""
    if at is not None:
        box = page.locator(".u-over").bounding_box()
        page.mouse.move(box["x"] + at * box["width"], box["y"] + 20)
    return page.locator(".u-value").all_inner_texts()


def test_a_curve_of_rates_keeps_the_points_that_share_its_ends(browser):
    chart = LineChart("ROC", "x", [0, 0, 1, 1, 1], {"y": [0, 0.2, 0.2, 0.6, 1]}, scale="rates")
    has_ink_at = """([x, y]) => {
        const canvas = document.querySelector("canvas"), whole = canvas.getBoundingClientRect();
        const box = document.querySelector(".u-over").getBoundingClientRect();
        const left = box.left - whole.left + x * box.width;
        const top = box.bottom - whole.top - y * box.height;
        const pixels = canvas.getContext("2d").getImageData(left - 3, top, 6, 1).data;
        return pixels.some((red, at) => at % 4 === 0 && red < 50 && pixels[at + 2] > 150);
    }"""
    page = browser.new_page()
    page.goto(write_page(page_with(chart), Path.cwd()).as_uri())
    found = [page.evaluate(has_ink_at, point) for point in ((0, 0.1), (1, 0.9), (0, 0.9))]
    assert found == [True, True, False]


def test_a_legend_gives_the_kept_round(browser):
    chart = LineChart("loss", "round", [0, 10, 20], {"loss": [3, 1, 2]}, kept_round=10)
    with opened(browser, write_page(page_with(chart), Path.cwd()).as_uri(), 1280) as page:
        assert read_legend(page) == ["10 (kept)", "1"]


def test_a_live_page_outlasts_lost_requests_and_keeps_its_zoom(browser):
    def render(rounds):
        chart = LineChart("loss", "round", list(range(rounds)), {"loss": [rounds] * rounds})
        return render_page(page_with(chart), is_live=True)

    with PageServer(0, render(101)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = browser.new_page()
        page.goto(server.url)
        box = page.locator(".u-over").bounding_box()
        read_legend(page, at=0.2)
        page.mouse.down()
        page.mouse.move(box["x"] + 0.4 * box["width"], box["y"] + 20, steps=5)
        page.mouse.up()

        page.route(server.url, lambda route: route.abort())
        expect(page.locator("#stale")).to_be_visible(timeout=20_000)
        server.page = render(1001)
        page.unroute(server.url)
        expect(page.locator("#stale")).to_be_hidden(timeout=20_000)
        read_legend(page, at=0.5)
        expect(page.locator(".u-value")).to_have_text(["30", "1,001"])
        page.close()
        server.shutdown()


def test_the_heart_files(run, browser):
    folder = Path(os.environ.get("DSBO_DATA_DIR", "unset"), "tables", "heart")
    if not folder.is_dir():
        pytest.skip("needs the heart files under DSBO_DATA_DIR")
    settings = yaml.safe_load((ROOT / "docs/examples/heart/run.yaml").read_text())
    for node in settings["topology"]["nodes"].values():
        node["data"] = str(folder / node["data"])
    result = run(settings, "local", baselines=True, overrides=REPORT | {"data.test_fraction": 0.25})
    assert "without tuning" in look_at(browser, result.path, "heart")
    assert " alone (" in look_at(browser, result.path / "nodes/zurich/private", "heart-site")


def test_label_correction_with_hostile_names(run, browser):
    source, cell = ROOT / "docs/examples/cleaning", '"' + HOSTILE.replace('"', '""') + '"'
    shutil.copytree(source, "files")
    for file in Path("files").glob("*.csv"):
        file.write_text(file.read_text().replace("age", cell).replace("worn", cell))
    result = run("files/run.yaml", overrides=REPORT)
    assert HOSTILE in result.classes and HOSTILE in result.features
    text = look_at(browser, result.path / "nodes/south/private", "labels")
    assert "likeliest wrong labels" in text and text.count(HOSTILE) > 5


def test_source_weights_and_a_regression(run, browser):
    settings = sites([NORTH, SOUTH], target="age", task="regression", rounds=60)
    result = run(settings | {"problem": {"name": "source-weighting"}}, overrides=REPORT)
    assert "Source weights" in look_at(browser, result.path, "sources")


def test_curves_pairs_and_site_effects(run, browser):
    result = run(clinics(Path(), "additive", rounds=10, ward=HOSTILE), overrides=REPORT)
    text = look_at(browser, result.path / "nodes/b/private", "curves")
    assert HOSTILE in text and "The strongest pairs" in text and "How this site differs" in text


def test_a_private_run(run, browser):
    data, method = {"name": "synthetic", "features": 20, "rows": 3000}, {"name": "dsgda-local"}
    settings = small(data=data, algorithm=method | {"rounds": 40}, eval_every=5)
    result = run(settings | {"privacy": {"epsilon": 2}}, baselines=True, overrides=REPORT)
    assert "spent at any site" in look_at(browser, result.path, "private")
    own = look_at(browser, result.path / "nodes/node-1/private", "private-site")
    assert "This site has spent ε" in own


def test_a_failed_run(run, browser):
    with pytest.raises(RunError):
        run(awkward(fault="step") | {"eval_every": 2}, "local", out="out")
    write_reports(Path("out"))
    shared = look_at(browser, "out", "failed")
    assert "the problem's code raised" in shared and "Traceback" not in shared
    (cause, *_) = (p for p in Path("out").rglob("failure.log") if "Traceback" in p.read_text())
    assert "Traceback" in look_at(browser, cause.parent, "failed-site")


def test_a_fleet_of_1000_with_absences(run, browser):
    phones = {"preset": "phone", "available": {"share": "70%", "cycle": "20s"}}
    changes = {"topology.devices": phones, "algorithm.rounds": 30, "eval_every": 5}
    result = run(ROOT / "configs/edge-fleet.yaml", overrides=REPORT | changes)
    text = look_at(browser, result.path, "fleet")
    assert "of 1,000 at the end" in text and "its own report" not in text


def test_a_live_run_during_a_kill(spawn, browser, tmp_path):
    topology = {"kind": "path", "nodes": ["a", "b", "c"], "links": {"latency": "20ms"}}
    file = write(tmp_path, small(rounds=100_000, topology=topology, eval_every=10))
    nodes = {name: spawn("node", file, "--name", name, "--out", "out") for name in "abc"}
    wait_for_round("out", 30)
    watcher = spawn("watch", "out", stdout=subprocess.PIPE)
    address = watcher.stdout.readline().split()[-1]
    assert address.startswith("http://127.0.0.1:")
    with pytest.raises(urllib.error.HTTPError, match="404"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address[:-1])
    with (
        opened(browser, address, WIDTHS["desktop"]) as page,
        opened(browser, address, WIDTHS["phone"]) as phone,
    ):

        def shows(text, name):
            for device, each in zip(WIDTHS, (page, phone), strict=True):
                expect(each.locator("main")).to_contain_text(text, timeout=60_000)
                photograph(each, f"live-{name}-{device}")

        shows("running", "before")
        os.kill(card("out", "c")["pid"], signal.SIGKILL)
        shows("no answer at", "killed")
        expect(page.locator("dt:text-is('b') + dd")).to_contain_text("waiting for c")
        nodes["c"] = spawn("node", file, "--name", "c", "--out", "out")
        expect(page.locator("dt:text-is('c') + dd")).to_contain_text("running", timeout=60_000)
        expect(page.locator("dt:text-is('c') + dd")).to_contain_text("was restarted once")
        nodes["a"].send_signal(signal.SIGINT)
        shows("Stopped after", "after")
    watcher.send_signal(signal.SIGINT)
    assert (watcher.wait(), watcher.stderr.read()) == (0, "")
