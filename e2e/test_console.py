"""The console, as a real browser shows it, on servers with real models."""

import json
import os
import re
import shutil
import urllib.error
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote
from urllib.request import Request

import pytest
from playwright.sync_api import expect

from e2e import browser, harness, llm_models, models, scripted, traffic

# If this were markup, it would ask for a picture; if a path, it would end early.
HOSTILE = "<img src=x onerror=alert(1)>&amp;' #?%41"
KEYS = {right: right * 4 + "0123456789" for right in ("infer", "read", "control")}
ADMIN = {"admin-key": "sesame"}

ENSEMBLE = """platform: "ensemble"
input { name: "a" data_type: TYPE_FP32 dims: [-1, 4] }
output { name: "result" data_type: TYPE_FP32 dims: [-1, 4] }
output { name: "zero" data_type: TYPE_FP32 dims: [-1, 4] }
ensemble_scheduling {
  step { model_name: "second" model_version: -1
    input_map { key: "INPUT0" value: "twice" } input_map { key: "INPUT1" value: "a" }
    output_map { key: "OUTPUT0" value: "result" } }
  step { model_name: "first" model_version: -1
    input_map { key: "INPUT0" value: "a" } input_map { key: "INPUT1" value: "a" }
    output_map { key: "OUTPUT0" value: "twice" } output_map { key: "OUTPUT1" value: "zero" } }
}"""
STREAMER = """
def echo(self, request):
    sender = request.get_response_sender()
    for x in x_of(request):
        sender.send(answer(x))
    sender.send(flags=FINAL)
"""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def tab():
    """All tests share it, as a window costs more than most of them do."""
    with browser.launch() as chromium:
        yield browser.Tab(chromium.new_page(), "about:blank")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    path = tmp_path_factory.mktemp("models")
    for datatype in "INT64", "UINT64", "FP32":
        models.write(path, datatype, models.identity(datatype))
    models.write(path, HOSTILE, models.identity("BYTES"))
    models.write(path, "broken", models.tiny(), f'backend: "{HOSTILE}"')
    models.write(path, "batched", models.tiny(), "max_batch_size: 8")
    for version in 1, 2, 3:
        models.write(path, "ranker", traffic.marked(version), version=version)
    for member in "first", "second":
        models.write(path, member, models.add_sub())
    (path / "pipeline" / "1").mkdir(parents=True)
    (path / "pipeline" / "config.pbtxt").write_text(ENSEMBLE)
    scripted.write(path, "streamer", STREAMER, scripted.DECOUPLED)
    llm_models.tiny_gguf(path / "chat" / "1", context_length=256)
    shutil.copytree(path / "chat", path / "writer")
    return path


@pytest.fixture(scope="module")
def server(serve_module, repository):
    flags = "--model-control-mode=on-demand", "--model-memory-budget=1GiB", "--exit-on-error=false"
    return serve_module(repository, *flags, "--threads=1")


@pytest.fixture(scope="module")
def guarded(serve_module, repository):
    flags = "--model-control-mode=explicit", "--load-model=ranker", "--load-model=chat"
    keys = ";".join(f"{key} {right}" for right, key in KEYS.items())
    restricted = "--http-restricted-api=statistics:admin-key=sesame"
    return serve_module(repository, *flags, restricted, "--threads=1", env={"NESO_API_KEYS": keys})


@pytest.fixture
def console(tab, request):
    """console(server, "#/view") shows a view with no key, and afterwards checks that it behaved.

    The page loads again only if the last test left another server's, entered a key or failed.
    """
    page = tab.page

    @contextmanager
    def visit(server, view="#/", scheme="light"):
        home = f"http://{server.http}/"
        if not page.url.startswith(home):
            page.goto("about:blank")  # or its polls would count as outside requests
        tab.confine(home)
        tab.errors.clear()
        tab.outside_requests.clear()
        page.emulate_media(color_scheme=scheme)
        tab.resize(browser.DESKTOP)
        page.goto(f"{home}ui{view}")
        try:
            yield page
        except BaseException:
            page.evaluate("sessionStorage.clear()")
            page.goto("about:blank")
            raise
        for width in browser.DESKTOP, browser.PHONE:
            tab.resize(width)
            assert not tab.scrolls_sideways()
            if folder := os.environ.get("CONSOLE_PICTURES"):
                picture = Path(folder, f"{request.node.name}-{width}.png")
                page.screenshot(path=picture, full_page=True)
        assert page.locator("main img").count() == 0
        assert tab.outside_requests == []
        # The browser notes each refusal that a test provokes.
        assert [e for e in tab.errors if not e.startswith("Failed to load resource")] == []
        if page.evaluate("sessionStorage.length"):
            page.evaluate("sessionStorage.clear()")
            page.goto("about:blank")

    return visit


def fetch(server, path, body=None, headers=None):
    """The status, headers and body of an answer."""
    data = None if body is None else json.dumps(body).encode()
    try:
        response = harness.urlopen(Request(f"http://{server.http}{path}", data, headers or {}))
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.headers, response.read()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def row(page, name):
    return page.get_by_role("row").filter(has=page.get_by_role("link", name=name, exact=True))


def open_model(page, name):
    page.goto(f"{page.url.partition('#')[0]}#/models/{quote(name, safe='')}")
    expect(page.get_by_role("heading", level=1)).to_have_text(name)


def send(page, shape, values):
    page.get_by_label("Shape").fill(shape)
    page.get_by_label("Values", exact=True).fill(values)
    button(page, "Send").click()


def output(page):
    return page.locator("figure pre").first


def poll_now(page):
    """Coming back into view makes the page poll, which spares a test the wait."""
    with page.expect_response("**/ui/api/state"):
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def next_poll(page):
    with page.expect_response("**/ui/api/state") as poll:
        pass
    poll.value.finished()


def enter(page, key, headers=""):
    button(page, "Access").click()
    page.get_by_label("API key").fill(key)
    page.get_by_label("Headers").fill(headers)
    button(page, "Save").click()


def test_watching_shows_states_errors_and_a_graph_and_wakes_nothing(console, server):
    assert f"msg=console url=http://{server.http}/ui\n" in server.log()
    before = json.loads(fetch(server, "/v2/repository/index", {})[2])
    with console(server) as page:
        expect(row(page, "ranker")).to_contain_text("3")
        expect(row(page, "broken")).to_contain_text("Failed")
        row(page, HOSTILE).get_by_role("link").click()
        expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE)
        expect(page.get_by_text("Configuration")).to_be_visible()

        open_model(page, "broken")
        (reason,) = (entry["reason"] for entry in before if entry["name"] == "broken")
        expect(region(page, "Versions").locator("pre")).to_have_text(reason)
        assert "<img" in reason
        open_model(page, "nothing")
        expect(page.get_by_text("There is no such model.")).to_be_visible()
        page.get_by_role("link", name="Chat", exact=True).click()
        expect(page.get_by_label("Model", exact=True)).to_have_value("chat")

        open_model(page, "pipeline")
        graph = region(page, "Graph")
        expect(graph.locator(".edge")).to_have_count(5)
        boxes = [graph.locator(f"title:text-is('{n}') + rect") for n in ("a", "first", "second")]
        lefts = [box.bounding_box()["x"] for box in [*boxes, graph.locator(".end rect").last]]
        assert lefts == sorted(set(lefts))
        expect(graph.locator("a").first).to_have_attribute("href", "#/models/first")
    assert json.loads(fetch(server, "/v2/repository/index", {})[2]) == before


def test_charts_memory_and_snapshots_follow_the_server(console, server):
    rows = {"inputs": [{"name": "INPUT0", "datatype": "FP32", "shape": [5, 16], "data": [1] * 80}]}
    with console(server, scheme="dark") as page:
        expect(row(page, "batched")).to_contain_text("Asleep")
        statuses = []

        def charted():
            statuses.extend(fetch(server, "/v2/models/batched/infer", rows)[0] for _ in range(7))
            next_poll(page)
            return region(page, "Batch size").locator("dd").inner_text() == "5"

        harness.wait_until(charted, "the batch size", timeout=60)
        # The area under the throughput's line is the number of requests.
        area = """async () => {
            const { history } = (await import("./ui/store.js")).store;
            const under = (i) => i.seconds * history.figures([i], "batched").successes;
            return Math.round(history.intervals.reduce((sum, i) => sum + under(i), 0));
        }"""
        harness.wait_until(
            lambda: page.evaluate(area) == len(statuses) or next_poll(page), "the area", timeout=60
        )
        expect(row(page, "batched")).to_contain_text("Ready")
        for chart in "Throughput", "Latency", "Batch size":
            expect(region(page, chart).locator(".line.first")).to_have_attribute(
                "d", re.compile("^M")
            )

        expect(region(page, "Memory")).to_contain_text("of a budget of 1 GiB")
        loaded = server.metric("neso_models_loaded")
        expect(region(page, "Memory")).to_contain_text(f"in {loaded:.0f} model")
        hits, misses = (server.metric(f"neso_snapshot_{n}_total") for n in ("hits", "misses"))
        expect(region(page, "Snapshots")).to_contain_text(f"Hits {hits:.0f}Misses {misses:.0f}")

    state = json.loads(fetch(server, "/ui/api/state")[2])
    (counts,) = (t for t in state["activity"]["traffic"] if t["model"] == "batched")
    assert counts["successes"] == sum(counts["buckets"]) == counts["rows"] / 5 == len(statuses)
    total = server.metric("neso_inference_request_duration_seconds_sum", model="batched")
    assert counts["latency"] == pytest.approx(total)


def test_the_form_keeps_values_exact(console, server):
    cases = {
        "INT64": "9223372036854775807, -9223372036854775808, 9007199254740993",
        "UINT64": "18446744073709551615, 0, 1",
        "FP32": "NaN, -Infinity, 0.5",
        HOSTILE: f'"{HOSTILE}", "12", "\\"a\\": 1"',
    }
    with console(server) as page:
        for name, values in cases.items():
            open_model(page, name)
            button(page, "Read its inputs").click()
            send(page, "1, 3", values)
            expect(output(page)).to_have_text(values)
        send(page, "1, 1", "<b>12</b>")
        expect(output(page)).to_have_text("<b>12</b>")

        open_model(page, "streamer")
        button(page, "Read its inputs").click()
        send(page, "2", "9007199254740993, 7")
        expect(output(page)).to_have_text('{"y": 9007199254740993} {"y": 7}')

        open_model(page, "INT64")
        send(page, "1, 3", "1, 2")
        expect(page.get_by_role("alert")).to_contain_text("Input INPUT0: the shape [1, 3] takes 3")
        send(page, "1, 1", "9223372036854775808")
        expect(page.get_by_role("alert")).to_contain_text("model 'INT64'")
        send(page, "2, 2", "7")
        expect(output(page)).to_have_text("7, 7 7, 7")
        expect(page.get_by_text("Request: POST /v2/models/INT64/infer")).to_be_visible()


def test_rates_survive_a_reload_a_restart_and_a_namesakes_unload(console, server):
    script = """async (polls) => {
        const { History } = await import("./ui/history.js");
        const history = new History();
        for (const [now, started, ...bySeries] of polls) {
            const traffic = bySeries.map((successes, series) => ({
                model: "m", version: "1", series, successes, failures: 0, latency: successes / 4,
                batches: successes / 2, rows: successes, buckets: [successes / 2, successes / 2]}));
            history.record({started, uptime: now, bounds: [1, 3], traffic}, now);
        }
        const figures = history.intervals.map((interval) => history.figures([interval], "m"));
        return [figures, history.recent().length];
    }"""
    alike = {"failures": 0, "latency": 0.25, "batchSize": 2, "p99": pytest.approx(2.96)}
    with console(server, "#/models/pipeline") as page:
        for polls, rates, recent in [
            ([[0, 1, 100], [2, 1, 300], [4, 1, 50], [6, 2, 90]], [100, 25], 0),
            ([[0, 1, 9000, 500], [2, 1, 9020, 540], [4, 1, 9040]], [30, 10], 2),
            ([[0, 1, 100], [2, 1, 300], [99, 1, 300]], [100], 0),
        ]:
            figures = [{"successes": rate, **alike} for rate in rates]
            assert page.evaluate(script, polls) == [figures, recent]


def test_a_chat_streams_what_the_api_answers(console, server):
    def answer(messages):
        request = {"model": "chat", "messages": messages, "temperature": 0, "max_tokens": 12}
        return json.loads(fetch(server, "/v1/chat/completions", request)[2])["choices"][0][
            "message"
        ]

    with console(server, "#/chat") as page:
        page.get_by_label("System prompt").fill("Be brief.")
        page.get_by_label("Temperature").fill("0")
        page.get_by_label("Max tokens").fill("12")
        message = page.get_by_label("Message")
        messages = [{"role": "system", "content": "Be brief."}]
        for turn, text in enumerate([HOSTILE, "And then?"]):
            message.fill(text)
            with page.expect_request("**/v1/chat/completions") as sent:
                message.press("Enter")
            reply = page.locator(".assistant").nth(turn)
            expect(reply).to_contain_text("12 tokens")
            messages.append({"role": "user", "content": text})
            assert sent.value.post_data_json["messages"] == messages
            messages.append({"role": "assistant", "content": answer(messages)["content"]})
            assert reply.locator("p").text_content() == messages[-1]["content"]

        too_long = "x" * 300
        message.fill(too_long)
        message.press("Enter")
        expect(page.get_by_role("log").get_by_role("alert")).to_contain_text("256")
        expect(message).to_have_value(too_long)


def test_another_sites_page_changes_no_model(tab, server):
    load = """(url) => Promise.allSettled(["origin", "no-referrer"].map((referrerPolicy) =>
        fetch(url, {method: "POST", mode: "no-cors", referrerPolicy})))"""
    loaded = server.metric("neso_models_loaded")
    tab.confine("http://127.0.0.1:")
    # The metrics port is another origin. The server's own shows that the script works.
    for site, added in (f"{server.metrics}/metrics", 0), (f"{server.http}/v2", 1):
        tab.page.goto(f"http://{site}")
        tab.page.evaluate(load, f"http://{server.http}/v2/repository/models/ranker/load")
        assert server.metric("neso_models_loaded") == loaded + added


def test_a_control_key_loads_rolls_back_and_unloads(console, guarded):
    def serving():
        last = {"inputs": [{"name": "INPUT0", "datatype": "INT64", "shape": [1, 1], "data": [-1]}]}
        reply = fetch(guarded, "/v2/models/ranker/infer", last, {"x-api-key": KEYS["infer"]})
        return json.loads(reply[2])["outputs"][0]["data"][0] if reply[0] == 200 else reply[0]

    with console(guarded, "#/models/ranker") as page:
        enter(page, KEYS["control"])
        expect(region(page, "Traffic")).to_contain_text("the right 'read'")
        expect(region(page, "Try a request")).to_contain_text("the right 'infer'")
        dialog = page.get_by_role("dialog")

        button(page, "Unload").press("Enter")
        page.keyboard.press("Escape")
        expect(button(page, "Unload")).to_be_focused()
        button(page, "Roll back").click()
        dialog.get_by_label("To version").select_option("1")
        assert serving() == 3
        button(dialog, "Roll back").click()
        expect(region(page, "Versions")).to_contain_text("rolled back")
        assert serving() == 1
        expect(button(page, "Roll back")).to_be_disabled()

        button(page, "Unload").click()
        button(dialog, "Unload").click()
        expect(button(page, "Load")).to_be_enabled()
        assert serving() == 404
        button(page, "Load").click()
        expect(button(page, "Reload")).to_be_enabled()
        assert serving() == 3

        open_model(page, "broken")
        button(page, "Load").click()
        expect(page.get_by_role("alert")).to_contain_text("<img")


def test_the_page_shows_what_a_key_and_its_headers_permit(console, guarded):
    with console(guarded) as page:
        expect(page.get_by_text("This server needs an API key")).to_be_visible()
        enter(page, "not-one-of-the-keys")
        expect(page.get_by_text("The server refused this API key")).to_be_visible()

        enter(page, KEYS["read"])
        expect(row(page, "INT64")).to_contain_text("Unloaded")
        expect(region(page, "Traffic")).to_contain_text("admin-key")
        enter(page, KEYS["read"], "admin-key: sesame")
        expect(region(page, "Memory")).to_contain_text("with no budget")
        page.reload()
        row(page, "ranker").get_by_role("link").click()
        expect(button(page, "Unload")).to_be_disabled()
        expect(page.get_by_text("You may not change models.")).to_be_visible()

        enter(page, KEYS["infer"])
        page.get_by_role("link", name="Chat", exact=True).click()
        page.get_by_label("Max tokens").fill("3")
        page.get_by_label("Message").fill("Hi")
        button(page, "Send").click()
        expect(page.get_by_role("log")).to_contain_text("3 tokens")
        page.get_by_role("link", name="Models").click()
        expect(region(page, "Models")).to_contain_text("You may not list the models.")
        assert page.context.cookies() == []


@pytest.mark.parametrize(
    ("right", "headers", "parts", "config"),
    [
        (None, ADMIN, set(), 401),
        ("infer", ADMIN, set(), 403),
        ("control", ADMIN, {"catalog"}, 200),
        ("read", {}, {"server", "catalog"}, 200),
        ("read", ADMIN, {"server", "catalog", "activity"}, 200),
    ],
)
def test_its_calls_give_no_more_than_the_public_ones(guarded, right, headers, parts, config):
    headers = {**headers, "x-api-key": KEYS.get(right, "none")}
    state = json.loads(fetch(guarded, "/ui/api/state", headers=headers)[2])
    assert state.keys() == {"denied", *parts}
    assert fetch(guarded, "/ui/api/config?model=chat", headers=headers)[0] == config


def test_it_is_closed_to_other_sites(server):
    status, headers, _ = fetch(server, "/ui/")
    assert status == 200
    assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(
        headers["Content-Security-Policy"].split("; ")
    )
    assert fetch(server, "/ui/api/state", headers={"Origin": "http://site.example"})[0] == 403
    assert fetch(server, "/ui/api/state", headers={"Host": "site.example"})[0] == 403
    assert fetch(server, "/ui/api/state", {})[0] == 405
    with harness.urlopen(Request(f"http://{server.http}/ui/index.html")) as moved:
        assert moved.url == f"http://{server.http}/ui"
    assert fetch(server, "/ui/../console.go")[0] == 404
    assert fetch(server, "/ui/api/config")[0] == 400


def test_it_works_under_a_proxys_prefixes_with_a_key_for_each(tab, guarded):
    page, home, prefix = tab.page, f"http://{guarded.http}/prefix", re.compile("/prefix[12]/")
    page.goto("about:blank")
    tab.confine(home)
    tab.outside_requests.clear()
    page.route(prefix, lambda route: route.continue_(url=prefix.sub("/", route.request.url)))
    page.goto(f"{home}1/ui")
    enter(page, KEYS["read"])
    expect(row(page, "ranker")).to_be_visible()
    page.goto(f"{home}2/ui")
    expect(page.get_by_text("This server needs an API key")).to_be_visible()
    assert tab.outside_requests == []
    page.goto("about:blank")


def test_the_demo_prints_its_address(binary, tmp_path):
    demo = harness.Server.start(binary, "demo", *harness.FREE_PORTS, scratch=tmp_path)
    with closing(demo):
        line = f"in the console: http://{demo.http}/ui\n"
        harness.wait_until(lambda: line in demo.log(), "the console's address")
        assert fetch(demo, "/ui")[0] == 200


def test_it_can_be_turned_off(serve, tmp_path):
    server = serve(tmp_path, "--allow-console=false")
    status, _, body = fetch(server, "/ui")
    assert (status, b"--allow-console" in body) == (404, True)
    assert "msg=console" not in server.log()


def test_from_no_models_to_a_thousand_to_no_server(console, serve, tmp_path):
    server = serve(tmp_path, "--model-control-mode=on-demand", "--snapshots=false")
    with console(server) as page:
        expect(page.get_by_text("There are no models.")).to_be_visible()
        expect(region(page, "Snapshots")).to_contain_text("Off")
        models.write(tmp_path, "m0", models.identity())
        for i in range(1, 1000):
            shutil.copytree(tmp_path / "m0", tmp_path / f"m{i}")
        button(page, "Rescan").click()
        expect(page.get_by_text("1–50 of 1,000")).to_be_visible()
        links = page.locator("tbody a")
        button(page, "Next").click()
        expect(links).to_have_text([f"m{i}" for i in range(50, 100)])
        button(page, "Model").click()
        expect(links.first).to_have_text("m999")
        page.get_by_label("Search models").fill("M99")
        expect(links).to_have_count(11)
        links.nth(3).focus()
        poll_now(page)
        expect(links.nth(3)).to_be_focused()
        assert server.metric("neso_models_loaded") == 0

        assert server.stop() == 0
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached.")
        expect(links).to_have_count(11)
        again = serve(tmp_path / "m0" / "1", f"--http-port={server.http.rpartition(':')[2]}")
        assert again.http == server.http
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        expect(page.get_by_text("There are no models.")).to_be_visible()
