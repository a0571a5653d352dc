"""The page, in a real browser."""

import shutil
from contextlib import contextmanager

import pytest

from leastwise_reports import load_results, write_report

HOSTILE = '</script><img src=x onerror=alert(1)>"$\\frac{$'


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def report(fixture_directory, tmp_path_factory):
    return write_report(load_results(fixture_directory / "results.json"), tmp_path_factory.mktemp("report"))


@contextmanager
def open_page(browser, path, **options):
    """The page, which must log no error and request no other resource."""
    page, errors, requests = browser.new_page(**options), [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    yield page
    page.close()
    assert (errors, requests) == ([], [path.as_uri()])


def get_row_names(page):
    return page.locator(".heat-map:visible tbody th").all_inner_texts()


def test_heat_map_filters_select_matching_rows(browser, report):
    with open_page(browser, report) as page:
        assert len(get_row_names(page)) == 6
        page.fill("#problem-filter", "MGH")
        assert get_row_names(page) == ["mgh/rosenbrock", "mgh/freudenstein-roth"]
        page.fill("#problem-filter", "certified")
        assert get_row_names(page) == ["nist/Misra1a"]
        page.fill("#problem-filter", "")
        page.select_option("#verdict", "other-minimum")
        assert get_row_names(page) == ["mgh/freudenstein-roth"]
        page.click("text=claimed a false success")
        page.select_option("#kind", "nonlinear")
        page.fill("#solver-filter", "lies, hangs")
        assert sorted(page.locator(".heat-map:visible thead th").all_inner_texts()) == ["Problem", "hangs", "lies"]
        assert page.inner_text("#shown-count") == "3 of 6 problems"


def test_heat_map_heading_click_sorts_in_both_directions(browser, report):
    with open_page(browser, report) as page:
        page.select_option("#kind", "nonlinear")
        worst_first = ["mgh/freudenstein-roth", "nist/Misra1a", "mgh/rosenbrock"]
        for expected in (worst_first, worst_first[::-1]):
            page.get_by_role("button", name="lm-marquardt").first.click()
            assert get_row_names(page) == expected


def test_heat_map_cell_click_opens_details(browser, report):
    with open_page(browser, report) as page:
        page.get_by_title("lies on mgh/rosenbrock").click()
        assert all(words in page.inner_text("dialog") for words in ("false success", "12.1", "can be lowered"))
        page.keyboard.press("Escape")
        page.get_by_title("lm-marquardt on mgh/rosenbrock").click()
        assert page.locator("dialog polyline").count() == 5


def test_legend_hover_dims_other_series(browser, report):
    with open_page(browser, report) as page:
        page.locator("#error-1 text", has_text="cgs").hover()
        assert page.locator("#error-1 .dimmed text").all_text_contents() == ["householder"]


@pytest.mark.parametrize(("scheme", "text_color"), [("light", "rgb(31, 35, 40)"), ("dark", "rgb(228, 231, 235)")])
def test_page_at_phone_width_follows_theme_without_overflow(browser, report, scheme, text_color):
    with open_page(browser, report, color_scheme=scheme, viewport={"width": 390, "height": 800}) as page:
        assert page.evaluate("getComputedStyle(document.querySelector('figure text')).fill") == text_color
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_page_markup_in_names_and_messages_is_escaped(browser, saved_results, tmp_path):
    for run in saved_results.runs:
        run.problem, run.label, run.message, run.reason = HOSTILE + run.problem, HOSTILE + run.label, HOSTILE, HOSTILE
    for info in saved_results.problems:
        info.name, info.source = HOSTILE + info.name, HOSTILE
    saved_results.environment = {"command": HOSTILE, HOSTILE: HOSTILE}
    with open_page(browser, write_report(saved_results, tmp_path)) as page:
        page.locator(".heat-map .cell.solved").first.click()
        assert page.inner_text("dialog").count(HOSTILE) == 5
        assert page.locator("img").count() == 0
        assert HOSTILE + "cgs" in page.locator("#error-1 text").all_text_contents()
