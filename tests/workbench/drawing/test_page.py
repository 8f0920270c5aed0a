"""The page, in a real browser. It needs Playwright, and Chromium or Chrome on the PATH."""

import itertools
import re
import shutil
from xml.etree import ElementTree

import pytest

import opweave as ow
from opweave import ops, workbench
from support.drawings import gathering, layers, recurrent, tangle, two_signatures
from support.graphs import feed, loaded
from support.workbench import add, altered, calling, chain, looping, stateful

pytestmark = pytest.mark.browser

QUIET = ["background-networking", "component-update", "sync", "quic", "gpu"]
WIDTH, HEIGHT = 1200, 800


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("google-chrome")
    assert path, "there is no chromium on the PATH"
    with sync_playwright() as playwright:
        arguments = ["--no-first-run", *(f"--disable-{x}" for x in QUIET)]
        yield playwright.chromium.launch(executable_path=path, args=arguments)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a drawing. The test fails if its script does, or if it asks for another file."""
    faults, pages = [], []

    def visit(source, text=None, **options):
        drawing = source if isinstance(source, workbench.Drawing) else workbench.draw(source)
        file = tmp_path / f"page{len(pages)}.html"
        file.write_text(text or drawing.html(), "utf-8")
        page = browser.new_page(**{"viewport": {"width": WIDTH, "height": HEIGHT}} | options)
        pages.append(page)
        page.set_default_timeout(20_000)
        page.on("pageerror", faults.append)
        page.on("request", lambda x: x.url == file.as_uri() or faults.append(x.url))
        page.goto(file.as_uri())
        return page

    yield visit
    for page in pages:
        page.close()
    assert faults == []


def box(page, name):
    title = page.locator("title").filter(has_text=re.compile(f"^{re.escape(name)}$"))
    return page.locator("#scene [data-id]").filter(has=title)


def lines(page, name):
    return box(page, name).locator("text").all_text_contents()


def selected(page):
    return page.locator("#scene .selected > title").text_content()


def links(page, heading):
    section = page.locator("#details section").filter(has=page.get_by_text(heading, exact=True))
    return section.locator("button").all_text_contents()


def search(page, text):
    page.fill("#search", text)
    return page.locator("#matches button").all_text_contents()


def go_to(page, text):
    search(page, text)
    page.keyboard.press("Enter")


def is_open(page, name):
    return "open" in box(page, name).get_attribute("class").split()


def boxes_in_view(page):
    return page.evaluate("""() => {
      const frame = document.getElementById("canvas").getBoundingClientRect();
      return [...document.querySelectorAll("#scene [data-id]:not(.open)")].filter(box => {
        const { left, right, top, bottom, height } = box.getBoundingClientRect();
        return left >= frame.left && right <= frame.right && top >= frame.top
          && bottom <= frame.bottom && height > 10;
      }).map(box => box.firstChild.textContent);
    }""")


def joined(page):
    """The pairs of boxes between which a line can be followed on the screen."""
    boxes, paths = page.evaluate("""() => {
      const at = (path, length) => {
        const { x, y } = path.getPointAtLength(length).matrixTransform(path.getScreenCTM());
        return [x, y];
      };
      const all = selector => [...document.querySelectorAll(selector)];
      return [
        all("#scene [data-id]:not(.open) > rect").map(x => {
          const { left, right, top, bottom } = x.getBoundingClientRect();
          return [x.previousSibling.textContent, left, right, top, bottom];
        }),
        all("#scene .edge").map(x => [at(x, 0), at(x, x.getTotalLength())]),
      ];
    }""")

    def reached(point):
        x, y = point
        if found := {n for n, a, b, top, _ in boxes if a <= x <= b and abs(y - top) < 2}:
            return found
        onward = [end for (a, b), end in paths if abs(a - x) < 2 and abs(b - y) < 2]
        return {name for end in onward for name in reached(end)}

    return {
        (name, target)
        for (x, y), end in paths
        for name, left, right, _, bottom in boxes
        if left <= x <= right and abs(y - bottom) < 2
        for target in reached(end)
    }


def zoom(page):
    return page.evaluate("document.getElementById('scene').getCTM().a")


def test_signatures_show_by_name_with_their_keys_and_shapes(visit, tmp_path):
    page = visit(two_signatures(tmp_path / "model"))
    said = " ".join(page.inner_text("#overview").split()).lower()
    assert (
        "signature serving_default inputs features float32[?, 3] "
        "outputs best int64[?] scores float32[?, 2] "
        "signature learn inputs step float32[2] outputs norm float32[]"
    ) in said
    assert lines(page, "best") == ["best", "int64[?]", "output of serving_default"]
    assert {("ArgMax", "best"), ("Softmax", "scores")} <= joined(page)
    page.locator("#overview").get_by_role("button", name="norm", exact=True).click()
    assert selected(page) == "norm"


def test_a_box_with_several_outputs_shows_each_shape(visit, graph):
    add(graph, "TopKV2", "top", ops.placeholder("float32", [5, 9], name="x"), 2)
    assert lines(visit(graph), "top")[-2:] == [":0 float32[5, 2]", ":1 int32[5, 2]"]


def test_a_variable_lists_the_nodes_that_use_it(visit, tmp_path):
    page = visit(two_signatures(tmp_path / "two"))
    go_to(page, "kernel")
    assert links(page, "Read by") == ["product"]
    go_to(page, "bias")
    assert sorted(links(page, "Read by")) == ["biased", "learn/squares"]
    assert links(page, "Written by") == ["learn/AssignAddVariableOp"]

    page = visit(recurrent(tmp_path / "loop"))
    go_to(page, "kernel")
    assert [name.rpartition("/")[2] for name in links(page, "Read by")] == ["while", "recur"]

    page = visit(stateful())
    box(page, "w").click()
    assert (links(page, "Read by"), links(page, "Written by")) == (["y"], ["w/Assign"])


def test_a_scope_with_many_inputs_keeps_its_edges(visit):
    for count in (12, 60):
        page = visit(gathering(count))
        go_to(page, "sum")
        while zoom(page) < 1:
            page.click("#zoom-in")
        wanted = {(f"x{i}", f"sum/neg{i}") for i in range(count)}
        wanted |= {(f"sum/neg{i}", "total") for i in range(count)}
        assert joined(page) == wanted if count == 12 else joined(page) >= wanted


def test_search_finds_any_node_however_it_is_written(visit):
    page = visit(stateful())
    for text, name in {"x:0": "x", " y ": "y", "^init": "init", "W/READ": "w/read"}.items():
        assert search(page, text)[0] == name
    assert search(page, "Identity") == ["w/read", "other/read"]
    assert search(page, "o*/re?d") == ["other/read"]
    assert len(search(page, "Const")) == 2
    assert search(page, "x:1") == search(page, "(") == []

    page = visit(layers())
    go_to(page, "layer5/half")
    assert selected(page) == "layer5/scaled"
    assert "layer5/scaled" in boxes_in_view(page)
    assert "float32[] = 0.5" in page.inner_text("#details")


def test_search_says_how_many_matches_it_holds_back(visit):
    page = visit(tangle(251, 2))
    assert search(page, "AddV2")[100:] == ["Show more (150 not shown)"]
    assert page.inner_text("#matches h2") == "250 matches"
    for _ in range(2):
        page.get_by_text("Show more").click()
    assert page.locator("#matches button").count() == 250


def test_search_keeps_out_of_functions_that_nothing_calls(visit, tmp_path):
    page = visit(two_signatures(tmp_path / "model"))
    assert search(page, "product") == ["product", "Show 1 match in inlined or unused functions"]
    page.keyboard.press("Enter")
    assert not is_open(page, "inlined or unused functions")
    page.get_by_text("Show 1 match").click()
    page.locator("#matches section button").click()
    assert is_open(page, "inlined or unused functions")


def test_only_its_title_closes_a_scope(visit):
    page = visit(layers())
    box(page, "layer1").click()
    near = box(page, "layer1/scaled").bounding_box()
    page.mouse.click(near["x"] - 4, near["y"] + 10)
    assert is_open(page, "layer1")
    box(page, "layer1").locator(".handle").click()
    assert not is_open(page, "layer1")


def test_a_drag_moves_the_view_and_opens_nothing(visit):
    page = visit(layers())
    before = box(page, "layer1").bounding_box()
    page.mouse.move(before["x"] + 9, before["y"] + 9)
    page.mouse.down()
    page.mouse.move(before["x"] + 109, before["y"] + 9, steps=3)
    page.mouse.up()
    assert box(page, "layer1").bounding_box()["x"] == pytest.approx(before["x"] + 100, abs=1)
    assert not is_open(page, "layer1")


def test_the_arguments_of_a_loop_name_their_outer_tensors(visit, tmp_path):
    page = visit(recurrent(tmp_path / "model"))
    go_to(page, "serving_default/while")
    page.locator("#details p").filter(has_text=re.compile("^body ")).get_by_role("button").click()
    outer = {"serving_default/start:0", "serving_default/gate:0", "kernel:0"}
    assert outer <= set(links(page, "Arguments"))
    page.locator("#scene .node", has_text="\N{LEFTWARDS ARROW} serving_default/start").click()
    assert links(page, "Given") == ["serving_default/start:0", "serving_default/while"]
    page.locator("#details").get_by_text("start:0").click()
    assert selected(page) == "serving_default/start"


def wide():
    """Its inputs lie far from the middle of the picture."""
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [], name="x")
        add(graph, "AddN", "total", [ops.sin(x) for _ in range(150)])
    return graph


@pytest.mark.parametrize("make", [wide, lambda: tangle(190, 60), lambda: gathering(150)])
def test_the_first_view_of_a_large_model_shows_an_input_and_more(make, visit):
    shown = boxes_in_view(visit(make()))
    assert len(shown) >= 4
    assert any(name.startswith("x") for name in shown)


def test_twenty_thousand_nodes_without_scopes_make_a_small_scene(visit):
    page = visit(tangle(20_000, 4))
    assert page.locator("#scene *").count() < 500
    assert {"x", "part 1 of 20", "part 5 of 20"} <= set(boxes_in_view(page))
    go_to(page, "n12345")
    assert "n12345" in boxes_in_view(page)
    assert page.locator("#scene [data-id]").count() < 200


def test_fingers_zoom_move_and_open(visit):
    page = visit(layers(), has_touch=True, is_mobile=True, viewport={"width": 400, "height": 800})
    session = page.context.new_cdp_session(page)

    def touch(*moments):
        for kind, points in zip(["Start", "Move", "End"], [*moments, []], strict=True):
            points = [{"x": x, "y": y, "id": i} for i, (x, y) in enumerate(points)]
            event = {"type": f"touch{kind}", "touchPoints": points}
            session.send("Input.dispatchTouchEvent", event)

    box(page, "layer0").tap()
    assert is_open(page, "layer0")
    top = box(page, "x").bounding_box()["y"]
    touch([(20, 100)], [(20, 160)])
    assert box(page, "x").bounding_box()["y"] == pytest.approx(top + 60, abs=1)
    before = zoom(page)
    touch([(150, 200), (250, 200)], [(100, 200), (300, 200)])
    assert zoom(page) == pytest.approx(2 * before)
    assert is_open(page, "layer0")


def test_keys_alone_follow_edges_open_scopes_and_zoom(visit):
    page = visit(layers())
    steps = [
        *[("ArrowDown", name) for name in ("x", "layer0", "layer1")],
        ("Enter", "layer1"),
        *[("ArrowDown", name) for name in ("layer1/scaled", "layer1/left")],
        ("ArrowRight", "layer1/right"),
        ("ArrowDown", "layer1/joined"),
        *[("ArrowUp", name) for name in ("layer1/left", "layer1/scaled", "layer0")],
    ]
    for key, name in steps:
        page.keyboard.press(key)
        assert selected(page) == name
    before = zoom(page)
    page.keyboard.press("+")
    assert zoom(page) > before
    page.keyboard.type("/layer7/step5\n")
    page.keyboard.press("ArrowDown")
    assert selected(page) == "y"
    assert "y" in boxes_in_view(page)


def test_back_and_forward_restore_the_view(visit):
    page = visit(layers())

    def state():
        return page.inner_html("#canvas"), page.inner_text("#details")

    states = [state()]
    box(page, "layer1").click()
    page.click("#zoom-in")
    states.append(state())
    go_to(page, "layer6/left")
    states.append(state())
    assert len(set(states)) == 3
    for move, index in ((page.go_back, 1), (page.go_forward, 2), (page.go_back, 1)):
        move()
        assert state() == states[index]
    page.click("#back")
    page.wait_for_selector("#back:disabled")
    assert state() == states[0]


def test_problems_show_on_their_nodes_and_scopes(visit):
    page = visit(altered(layers(), lambda nodes: setattr(nodes["layer3/left"], "op", "Unheard")))
    assert lines(page, "layer3")[-1] == "\N{WARNING SIGN} unknown-op"
    page.locator("#overview").get_by_role("button", name="layer3/left").click()
    assert lines(page, "layer3/left")[-1] == "\N{WARNING SIGN} unknown-op"
    assert "nothing defines the op 'Unheard'" in page.inner_text("#details")


def test_a_profile_colours_by_time_and_by_back_end(visit):
    timings = [
        workbench.Timing("net/scaled", "Mul", 0.009, "native"),
        workbench.Timing("net/active", "Relu", 0.001, "native"),
        workbench.Timing("y", "AddV2", 0.001, "numpy", "it is odd"),
    ]
    page = visit(workbench.draw(chain(), profile=timings))

    def alike():
        rects = [box(page, timing.node).locator("rect") for timing in timings]
        fills = [x.evaluate("x => getComputedStyle(x).fill") for x in rects]
        return [a == b for a, b in itertools.pairwise(fills)]

    assert alike() == [False, True]
    page.select_option("#colours", "by-backend")
    assert alike() == [True, False]
    box(page, "y").click()
    assert "1.00 ms, 9% of the run, on numpy (it is odd)" in page.inner_text("#details")


def test_names_and_strings_stay_text(visit):
    name = "</script><img src=x onerror=alert(1)>{{script}}"
    attr = f'attr {{ key: "_note" value {{ s: "{name}" }} }}'
    graph = loaded(feed(name), f'node {{ name: "<b>/y" op: "<i>" input: "{name}" {attr} }}')
    page = visit(workbench.draw(graph, title=name))
    assert search(page, "<img") == [name]
    go_to(page, "<b>/y")
    assert page.inner_text("#details").count(name) == 2
    assert page.title() == name
    assert page.locator("img, i").count() == 0


@pytest.mark.parametrize("make", [looping, calling, stateful, lambda: tangle(40, 9, scopes=4)])
def test_the_page_and_the_image_are_the_same_picture(make, visit):
    drawing = workbench.draw(make())
    shown = ElementTree.fromstring(f"<g>{visit(drawing).inner_html('#scene')}</g>")

    def geometry(root):
        found = [(x.get("d"), x.get("transform"), x.text and x.text.strip()) for x in root.iter()]
        return [x for x in found if any(x)]

    assert geometry(shown) == geometry(ElementTree.fromstring(drawing.svg()))[2:]


def test_it_works_in_a_notebook_and_when_empty(visit):
    drawing = workbench.draw(layers())
    frame = visit(drawing, drawing._repr_html_()).frames[1]
    box(frame, "layer1").click()
    assert is_open(frame, "layer1")
    frame.click("#back")
    frame.wait_for_selector("#back:disabled")
    assert not is_open(frame, "layer1")

    page = visit(ow.Graph())
    for key in ("ArrowDown", "Enter", "Escape", "0"):
        page.keyboard.press(key)
    assert "0 nodes" in page.inner_text("#overview")
