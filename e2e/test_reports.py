"""The reports of neso perf and neso tune, as a real browser shows them."""

import json

import pytest

from e2e import browser, harness, models, tuning

# A folder's name can hold no slash. If this were markup, it would ask for a picture.
HOSTILE = "<img src=x onerror=alert(1)>&amp;'"
SCRIPT = "# </pre><script>alert(1)</script>\n"

# The centre of each element, in pixels.
CENTRES = """elements => elements.map(element => {
    const box = element.getBoundingClientRect();
    return {text: element.textContent, x: box.x + box.width / 2, y: box.y + box.height / 2};
})"""


@pytest.fixture(scope="module")
def chromium():
    with browser.launch() as launched:
        yield launched


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    path = tmp_path_factory.mktemp("models")
    models.write(path, HOSTILE, models.tiny(), "max_batch_size: 8")
    return path


@pytest.fixture(scope="module")
def perf(binary, repository, serve_module, tmp_path_factory):
    """The report's path, and the throughputs that the same run gave as JSON."""
    scratch, server = tmp_path_factory.mktemp("perf"), serve_module(repository)
    done = harness.run(
        binary, scratch, "perf", "-m", HOSTILE, "-u", server.http, "--json",
        "--concurrency-range=1:3", "--request-count=12", "--html", scratch / "report.html",
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    server.stop()
    return scratch / "report.html", [r["throughput"] for r in json.loads(done.stdout)["results"]]


@pytest.fixture(scope="module")
def tune(binary, tmp_path_factory):
    """The report's path, and the record of the same run."""
    scratch = tmp_path_factory.mktemp("tune")
    # The comments surround whatever changes, so that the diff has one.
    config = tuning.CONFIG.replace("\n", "\n" + SCRIPT)
    tuning.write_doubler(scratch / "models", name=HOSTILE, config=config)
    flags = ["-m", HOSTILE, "--json", "--latency-budget=5s", "--max-concurrency=32"]
    args = tuning.command(scratch / "models", scratch / "out", *flags)
    done = tuning.tune_until(binary, scratch, args, tuning.doubler_gained)
    return scratch / "out" / "report.html", json.loads(done.stdout)


@pytest.fixture(scope="module", params=["perf", "tune"])
def tab(request, chromium):
    path, _ = request.getfixturevalue(request.param)
    with browser.visit(chromium, path.as_uri()) as opened:
        yield opened


def test_it_stands_alone(tab):
    assert tab.outside_requests == []
    assert tab.errors == []
    assert tab.page.locator("script, img, iframe, [src], [href]:not([href^='data:'])").count() == 0


def test_a_hostile_name_is_shown_as_text(tab):
    assert HOSTILE in tab.text("h1")
    assert HOSTILE in tab.page.title()


@pytest.mark.parametrize("width", [browser.DESKTOP, browser.PHONE])
def test_charts_fit_the_page_and_hold_their_points(tab, width):
    tab.resize(width)
    assert not tab.scrolls_sideways()
    plots = tab.page.locator(".plot > svg").all()
    assert plots
    for plot in plots:
        box = plot.bounding_box()
        assert box["width"] > 200
        assert box["height"] > 150
        dots = plot.locator(".dot").evaluate_all(CENTRES)
        assert dots
        for dot in dots:
            assert -2 < dot["x"] - box["x"] < box["width"] + 2, dot
            assert -2 < dot["y"] - box["y"] < box["height"] + 2, dot


def test_it_follows_the_colour_scheme_but_prints_on_white(tab):
    def brightness(**media):
        tab.page.emulate_media(**media)
        colour = tab.page.evaluate("getComputedStyle(document.body).backgroundColor")
        return min(map(int, colour.removeprefix("rgb(").removesuffix(")").split(",")))

    assert brightness(media="print", color_scheme="dark") == 255
    assert brightness(media="screen", color_scheme="dark") < 50
    assert brightness(media="screen", color_scheme="light") == 255


def column(table, title):
    """The cells under a table's heading, as numbers, with None for an empty one."""
    titles = [heading.split()[0] for heading in table.locator("th").all_text_contents()]
    cells = table.locator(f"tbody > tr:first-child > td:nth-child({titles.index(title) + 1})")
    return [float(cell.replace(",", "")) if cell else None for cell in cells.all_text_contents()]


def test_perf_shows_each_load_level(chromium, perf):
    path, throughputs = perf
    with browser.visit(chromium, path.as_uri()) as tab:
        shown = column(tab.page.locator("table").first, "Infer/s")
    assert shown == pytest.approx(throughputs, rel=0.01)


def test_tune_gives_its_verdict_first_and_shows_every_trial(chromium, tune):
    path, record = tune
    with browser.visit(chromium, path.as_uri()) as tab:
        assert record["summary"] in tab.text("main > :first-child")
        shown = column(tab.page.locator("section:has(h2:text('Every trial')) table"), "Throughput")
        diffs = "".join(tab.page.locator(".diff pre").all_text_contents())
    measured = [trial.get("measurement", {}).get("throughput") for trial in record["trials"]]
    assert shown == pytest.approx(measured, rel=0.01)
    [change] = record["changes"]
    assert change["diff"][change["diff"].index("@@") :] in diffs
    assert SCRIPT in diffs


def test_a_tab_notices_requests_and_errors(chromium, tmp_path):
    page = tmp_path / "page.html"
    page.write_text("<img src=other.png><script>throw Error('oops')</script>")
    with browser.visit(chromium, page.as_uri()) as tab:
        assert tab.outside_requests == [(tmp_path / "other.png").as_uri()]
        assert "oops" in tab.errors
