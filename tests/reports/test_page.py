"""The HTML page, in a real browser."""

import re
import shutil

import pytest
from samples import failed, hostile, passed

from gemmcheck.reports.page import as_page
from gemmcheck.reports.report import Report

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser, tmp_path):
    context, events = browser.new_context(offline=True), []

    def opened(results, width=1280, scheme="light"):
        (file := tmp_path / "report.html").write_text(as_page(Report(results)))
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        page.on("request", lambda request: request.url == file.as_uri() or events.append(request.url))
        for event in ("console", "dialog", "pageerror"):
            page.on(event, lambda what: events.append(what))
        page.goto(file.as_uri())
        return page

    yield opened
    context.close()
    assert events == []


def luminance(colour):
    channels = (((int(x) / 255 + 0.055) / 1.055) ** 2.4 for x in re.findall(r"\d+", colour))
    return sum(weight * x for weight, x in zip((0.2126, 0.7152, 0.0722), channels, strict=True)) + 0.05


@pytest.mark.parametrize(("results", "word"), [(passed, "VERIFIED"), (failed, "FAULT")])
@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_the_page_opens_on_its_verdict_fits_the_window_and_can_be_read(show, results, word, width, scheme):
    page = show(results(), width, scheme)
    assert page.inner_text("h1").startswith(word)
    page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    paper = luminance(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert (paper < 0.5) == (scheme == "dark")
    inks = page.eval_on_selector_all("h1, p, td, a, pre", "all => all.map(each => getComputedStyle(each).color)")
    assert min(max(ink / paper, paper / ink) for ink in map(luminance, set(inks))) > 4.5


def test_a_plot_draws_the_bound_above_the_error_at_each_k(show):
    page = show(passed())
    page.click("summary:text-is('Accuracy')")
    plot = page.locator(".plots svg").first
    bound, kernel = ([x.bounding_box() for x in plot.locator(f".{name} circle").all()] for name in ("bound", "kernel"))
    assert len(bound) >= 2
    assert all(over["y"] < under["y"] for over, under in zip(bound, kernel, strict=True))


def test_a_fault_has_its_map_and_one_click_selects_its_markdown(show):
    results = failed()
    page = show(results)
    page.click("summary:text-is('Details')")
    whole, wrong = page.locator(".map svg").bounding_box(), page.locator(".map rect.wrong").first.bounding_box()
    columns = results.jobs[1].faults[0].map.shape[1]
    assert (wrong["x"] - whole["x"]) / whole["width"] == pytest.approx(64 / columns, abs=0.01)
    assert page.locator(".map .group").count() > 0 < page.locator(".map .tile").count()
    page.click("text=Markdown for a tracker")
    page.click("pre.markdown")
    assert (
        page.evaluate("String(getSelection())").strip() == Report(results).issue(*results.distinct_faults()[0]).strip()
    )


def test_text_stays_text(show):
    page = show(hostile(), 360)
    assert page.locator("script, img").count() == 0
    assert "<script>alert(1)</script>" in page.inner_text("#part1 section")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
