"""fp8-compile --report x.html, as a browser shows it.

With FP8_SCREENSHOTS set to a folder, each test leaves a picture of its page there.
"""

import json
import os
import re
from itertools import groupby
from pathlib import Path

import pytest
import torch
from browser import Browser
from decoder import Decoder
from graph import Graph
from harness import command

MIB = 2**20
STAGES, MICROBATCHES, BLOCKS_A_STAGE = 16, 34, 8
PARTS = ["q", "k", "v", "o", "gate", "up", "down"]
SLOTS = 2 * (MICROBATCHES + STAGES - 1)


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def browser(chromium, request):
    yield chromium
    if folder := os.environ.get("FP8_SCREENSHOTS"):
        chromium.screenshot(Path(folder) / f"{request.node.name}.png")
    assert chromium.problems == []
    assert [url[:5] for url in chromium.requests] == ["file:"]


def compile_page(folder, source, *flags):
    outputs = ["-o", folder / "model.fp8x", "--report", folder / "report.html"]
    process = command("fp8-compile", "-", *flags, *outputs, stdin=source)
    assert process.returncode == 0, process.stderr
    return folder / "report.html"


def report_in(browser):
    return browser.evaluate("JSON.parse(document.getElementById('data').textContent)")


def mlp(names=("up", "down"), width=64):
    g = Graph()
    x = g.linear(g.input("x", torch.randn(32, 64)), g.param(names[0], torch.randn(width, 64)))
    return g.function(y=g.linear(x, g.param(names[1], torch.randn(64, width))))


def columns(rows, *titles):
    return [tuple(row[title] for title in titles) for row in rows]


def point_at(browser, chart, time, height):
    """`time` and `height` are shares of the plot, without its labels and axis."""
    x, y, width, tall = browser.box(f"{chart} canvas")
    return x + 76 + time * (width - 78), y + height * (tall - 22)


def tip_at(browser, *place):
    browser.mouse("mouseMoved", *point_at(browser, *place))
    return browser.text("#tip")


def color_at(browser, chart, *place):
    """The key whose color is painted there."""
    (x, y), (left, top, *_) = point_at(browser, chart, *place), browser.box(f"{chart} canvas")
    # From a copy, since Chromium warns of a canvas that is read often.
    read = (
        "{ const pen = new OffscreenCanvas(1, 1).getContext('2d');"
        f" pen.drawImage(e, {round(left - x)}, {round(top - y)});"
        " return [...pen.getImageData(0, 0, 1, 1).data]; }"
    )
    painted = browser.each(f"{chart} canvas", read)[0]
    keys = browser.each(
        f"{chart} .key:not([hidden])",
        "[e.textContent, getComputedStyle(e, '::before').backgroundColor]",
    )
    for name, color in keys:
        rgba = [*map(int, re.findall(r"\d+", color)), 255]
        if all(abs(a - b) <= 8 for a, b in zip(painted, rgba, strict=True)):
            return name
    return None


def test_a_small_program(browser, tmp_path):
    flags = ["--mesh", "tp=2", "--recipe", "none,up=rowwise"]
    browser.open(compile_page(tmp_path, mlp(), *flags))
    assert "cpu, tp=2 (2 ranks)" in browser.text("#subject")
    assert columns(browser.rows("#layers"), "Layer", "Recipe", "Sharding", "On the wire") == [
        ("up", "rowwise", "colwise", ""),
        ("down", "none", "rowwise", "8 KiB"),
    ]
    wire = columns(browser.rows("#wire"), "Collective, and its origins", "Axis", "Type", "Bytes")
    assert wire == [("all_reduce", "tp", "f32", "8 KiB")]
    assert "All times on this page are estimates" in browser.text("#estimate")
    assert browser.text("#stages") == ""
    assert browser.text("#schedule .key") == "Compute Communication"
    assert "microbatch" not in browser.text("#schedule")


def test_a_layer_counts_the_bytes_of_its_weight(browser, tmp_path):
    g = Graph()
    y = g.linear(g.input("x", torch.randn(8, 64)), g.param("fc.weight", torch.randn(128, 64)))
    source = g.function(loss=g.mean_square(y, g.input("target", torch.randn(8, 128))))
    flags = ["--train", "sgd", "--mesh", "dp=2"]
    browser.open(compile_page(tmp_path, source, *flags))
    # Half of its 8 KiB of codes to gather them, and its whole f32 gradient to sum that.
    assert columns(browser.rows("#layers"), "Layer", "On the wire") == [("fc", "36 KiB")]


def test_it_holds_the_json_report(browser, compiler, tmp_path):
    source, flags = mlp(), ["--ranks", 2, "--backward"]
    browser.open(compile_page(tmp_path, source, *flags))
    held, report = report_in(browser), compiler(source, *flags).report
    assert held.pop("timeline") and held == report
    assert "The compiler chose this mesh, 1 microbatch, and no" in browser.text("#chosen")
    assert f"{report['backward']['kernels']} in backward" in browser.text("#tiles")
    assert re.search(r"s in backward\s*Peak memory", browser.text("#tiles"))


def test_a_program_that_does_nothing(browser, tmp_path):
    source = "func.func @main() { return }"
    browser.open(compile_page(tmp_path, source))
    assert browser.text(".empty") == "The program has no layers. No collectives. None."
    assert "NaN" not in browser.text("body") and browser.text("#schedule, #memory") == ""


def test_a_pipeline_that_trains(browser, tmp_path):
    flags = ["--train", "adamw", "--mesh", "dp=2,pp=2", "--microbatches", 3, "--target", "sm_90"]
    browser.open(compile_page(tmp_path, Decoder().build(Graph()), *flags, "--split-at", "blocks.1"))
    report = report_in(browser)
    assert columns(browser.rows("#stages"), "Stage", "Launches") == [
        (str(index), f"{stage['kernels']:,}") for index, stage in enumerate(report["stages"])
    ]
    layers = columns(browser.rows("#layers"), "Layer", "Count", "Stage")
    assert ("blocks.*.qkv", "2", "0–1") in layers
    assert sum(int(row["Count"]) for row in browser.rows("#notes")) == len(report["notes"]) > 0
    assert "Waiting for other stages" in browser.text("#estimate")
    assert "at an estimated" in tip_at(browser, "#memory", 0.5, 0.5)

    # A reader who follows a stage finds the order of one forward, one backward.
    for stage, expected in enumerate(["F0 F1 B0 F2 B1 B2", "F0 B0 F1 B1 F2 B2"]):
        found = []
        for step in range(40):
            tip = tip_at(browser, "#schedule", (step + 0.5) / 40, (stage + 0.3) / 2)
            if place := re.search(rf"stage {stage}, microbatch (\d)(, backward)?", tip):
                found.append(("B" if place[2] else "F") + place[1])
        assert [turn for turn, _ in groupby(found)] == expected.split()


def test_names_stay_text(browser, tmp_path):
    names = [
        "</script><script>document.title='ran'</script>\n<!--",
        "<img src=\"x\">{{report}}'é'&lt;\\层\u2028",
    ]
    escaped = ["".join(f"\\{byte:02X}" for byte in name.encode()) for name in names]
    # The odd width makes a note for each layer.
    flags = ["--mesh", "tp=2", "--target", "sm_90"]
    browser.open(compile_page(tmp_path, mlp(escaped, width=50), *flags))
    assert [row["Layer"] for row in browser.rows("#layers")] == names
    assert any(row["Note"].startswith(names[1]) for row in browser.rows("#notes"))
    browser.click("#wire td button")
    assert names[1] in [row["Collective, and its origins"] for row in browser.rows("#wire")]
    assert browser.each("img, script", "e.tagName") == ["SCRIPT", "SCRIPT"]
    assert browser.evaluate("document.title") == "fp8c report: sm_90, tp=2"


def large_stage(stage):
    """All forward passes and then all backward ones, each in a slot of 10 ms."""
    blocks = range(stage * BLOCKS_A_STAGE, (stage + 1) * BLOCKS_A_STAGE)
    names = [f"layers.{block}.{part}" for block in blocks for part in PARTS]
    length, compute, communication, collectives = 0.01 / len(names), [], [], []
    for backward in False, True:
        first = SLOTS // 2 + STAGES - 1 - stage if backward else stage
        for microbatch in range(MICROBATCHES):
            for index, name in enumerate(names):
                start = 0.01 * (first + microbatch) + index * length
                span = {"start": start, "end": start + length, "name": name}
                compute.append(span | {"microbatch": microbatch, "backward": backward})
                if not backward:
                    communication.append(compute[-1] | {"name": "gather " + name})
                    gather = {"op": "all_gather", "axis": "dp", "dtype": "e4m3"}
                    collectives.append(gather | {"bytes": MIB, "origin": name})
    layers = [
        {"name": name, "recipe": "rowwise", "style": "colwise", "stage": stage} for name in names
    ]
    call = {"rank": 64 * stage, "peak_bytes": 2**36, "kernels": 9000, "matmuls": 5000}
    spans = {"compute": compute, "communication": communication}
    return layers, call | {"collectives": collectives}, spans


@pytest.fixture(scope="module")
def large_page(tmp_path_factory):
    """A compiled page, with the report of 896 layers and 30,464 collectives in place of its own."""
    path = compile_page(tmp_path_factory.mktemp("large"), mlp())
    layers, stages, spans = zip(*map(large_stage, range(STAGES)), strict=True)
    layers = [layer for some in layers for layer in some]
    memory = [
        [index * 0.00049, (40 + min(index, 2000 - index) // 50) << 30] for index in range(2000)
    ]
    estimate = {"machine": "H100", "seconds": SLOTS * 0.01, "exposed_share": 0.25}
    estimate["layers"] = {
        name: {"seconds": 0.002 if name.endswith("up") else 0.001, "too_small": name.endswith("k")}
        for name in (layer["name"] for layer in layers)
    }
    report = stages[0] | {
        "target": "sm_90",
        "mesh": {"pp": STAGES, "dp": 8, "tp": 8},
        "stages": stages,
        "layers": layers,
        "embeddings": [],
        "collectives_at_load": [],
        "notes": [f"{layer['name']}: padded" for layer in layers],
        "chosen": {"mesh": "dp=8,tp=8,pp=16", "microbatches": MICROBATCHES, "recompute": ""},
        "estimate": estimate | {"compute_seconds": 0.68, "communication_seconds": 0.34},
        "timeline": {"memory": memory, "stages": spans},
    }
    data = re.compile('(?<=type="application/json">).*?(?=</script>)', re.DOTALL)
    path.write_text(data.sub(lambda _: json.dumps(report), path.read_text(), 1))
    return path


def test_the_tables_of_a_large_program(browser, large_page):
    browser.open(large_page)
    assert len(browser.each("body *", "0")) < 1000
    assert browser.each(".tile b", "e.innerText") == [
        "980 ms",
        "64 GiB",
        "1.86 GiB",
        "25%",
        "9,000",
    ]
    assert "34 microbatches, and no recomputation" in browser.text("#chosen")
    assert browser.each("#estimate .key", "e.innerText") == [
        "Compute: 680 ms",
        "Exposed communication: 85 ms",
        "Waiting for other stages: 215 ms",
        "Communication that overlaps: 255 ms",
    ]
    assert (
        columns(browser.rows("#stages"), "Layers", "Estimated compute") == [("56", "680 ms")] * 16
    )
    assert columns(browser.rows("#notes"), "Note", "Count")[0] == ("layers.*.q: padded", "128")

    titles = "Layer", "Count", "Stage", "On the wire", "Estimated time", "Remark"
    rows = columns(browser.rows("#layers"), *titles)
    assert [row[0] for row in rows] == [f"layers.*.{part}" for part in PARTS]
    assert rows[1][1:] == ("128", "0–15", "4.25 GiB", "128 ms", "too small to gain from fp8")
    for count in 7 + 128, 7:
        browser.click("#layers td button")
        assert len(browser.rows("#layers")) == count
    browser.click("#layers th:nth-child(7) button")
    assert browser.rows("#layers")[0]["Layer"] == "layers.*.up"
    browser.click("#layers [type=checkbox]")
    browser.click("#layers .table > button")
    assert len(browser.rows("#layers")) == 896
    browser.type("#layers [type=search]", "SMALL .17.")
    assert columns(browser.rows("#layers"), "Layer", "Stage") == [("layers.17.k", "2")]

    browser.each("#wire select", "(e.selectedIndex = 3, e.dispatchEvent(new Event('change')))")
    browser.click("#wire td button")
    assert columns(browser.rows("#wire"), "Collective, and its origins", "Count", "Bytes")[:2] == [
        ("all_gather", "1,904", "1.86 GiB"),
        ("layers.*.q", "272", "272 MiB"),
    ]


def test_the_charts_of_a_large_program(browser, large_page):
    browser.open(large_page, scheme="dark")

    def place(slot, stage, depth=0.15):
        return "#schedule", slot / SLOTS, (stage + depth) / STAGES

    assert color_at(browser, *place(2.5, 3)) is None and tip_at(browser, *place(2.5, 3)) == ""
    assert color_at(browser, *place(8.4, 3)) == "Forward"
    assert color_at(browser, *place(8.4, 3, 0.8)) == "Communication"
    assert color_at(browser, *place(70.4, 3)) == "Backward"
    assert "stage 3, microbatch 9, backward" in tip_at(browser, *place(70.5, 3))
    assert tip_at(browser, *place(8.5, 3, 0.8)).startswith("gather layers.2")
    assert tip_at(browser, "#memory", 0.5125, 0.5) == "59 GiB at an estimated 502 ms"

    # Both charts then show slots 10 to 20.
    browser.drag(point_at(browser, *place(10, 0)), point_at(browser, *place(20, 0)))
    assert "stage 3, microbatch 12 an estimated 179 µs" in tip_at(
        browser, "#schedule", 0.55, 3.3 / STAGES
    )
    assert tip_at(browser, "#memory", 0.6, 0.5).startswith("46 GiB")
    browser.click("#memory [title='Show the whole step']")
    assert tip_at(browser, "#memory", 0.5125, 0.5).startswith("59 GiB")


def test_a_narrow_window(browser, large_page):
    browser.open(large_page, width=400)
    assert browser.evaluate("document.documentElement.scrollWidth") == 400
