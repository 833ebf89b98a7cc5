"""The report and the comparison page, used as a reader would in a real browser."""

import io
import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from browser import PHONE, chart, chromium, overflow, saved, serious_findings
from marionette_driver.marionette import Marionette
from planted import planted, through
from playwright.sync_api import expect
from support import blobs

import tgo
from tgo.compare.comparison import compare
from tgo.formats.manifest import Time
from tgo.publish.findings.claims import judge_claims
from tgo.publish.report.report import write_report

LONG = "a name so long that no axis or tooltip of a usual chart has room for it, part 2"
NAMES = ["</script><b>x", "<img src=x onerror=alert(1)>", "=1+1 & 50%_\\", "047", LONG]
EPOCHS = [0, 0.032, 0.32, 1, 5]
CHOSEN = "#metric=fisher_ratio_corrected&layer=block_01&time=0.032"


@pytest.fixture
def visit():
    with chromium() as opener:
        yield opener


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A small ViT, recorded at log-spaced times, on classes with awkward names."""
    torch.manual_seed(0)
    labels = torch.arange(150) % 5
    images = torch.randn(150, 3, 8, 8) + torch.randn(5, 3, 1, 1)[labels] * 0.25
    sizes = {"img_size": 8, "patch_size": 4, "depth": 3, "embed_dim": 12, "num_classes": 5}
    model = timm.create_model("vit_tiny_patch16_224", **sizes)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    dynamics = {"images": 20, "probes": 2, "lanczos_steps": 3}
    recorder = tgo.Recorder(model, [(images, labels)], classes=NAMES, dynamics=dynamics)
    for epoch in EPOCHS:
        recorder.record(epoch)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    return recorder.finish()


@pytest.fixture(scope="module")
def report(trained, tmp_path_factory):
    return written(trained.results, tmp_path_factory.mktemp("report"))


def written(results, folder, **options):
    write_report(results, folder / "report.html", **options)
    return folder / "report.html"


def table_of(part):
    return pd.read_csv(io.StringIO(saved(part, "CSV")), dtype={"label": str, "class": str})


def numbers_in(text):
    return [float(number) for number in re.findall(r"-?\d+\.?\d*(?:e-?\d+)?", text)]


def test_back_a_reload_and_a_link_give_the_same_view(visit, report):
    page = visit(report)
    page.select_option("#metric", "fisher_ratio_corrected")
    page.fill("#metric-layer", "1")
    page.fill("#metric-time", "1")

    def view(page):
        titles = page.locator("#metric-charts figcaption").all_inner_texts()
        return page.input_value("#metric"), page.inner_text("#value"), titles

    chosen = view(page)
    assert chosen[1].startswith("Fisher ratio, corrected, block_01, epoch 0.032")
    assert all("Fisher ratio, corrected" in title for title in chosen[2])
    page.goto("about:blank")
    page.go_back()
    assert view(page) == chosen
    page.reload()
    assert view(page) == chosen
    linked = visit(report, "#" + page.url.split("#")[1])
    assert view(linked) == chosen
    expect(linked.locator("#metric")).to_be_in_viewport()


def test_back_and_a_reload_in_firefox(report, tmp_path):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if program is None:
        pytest.skip("Firefox is not on the PATH")
    firefox = Marionette(bin=program, headless=True, port=0, gecko_log=str(tmp_path / "log"))
    try:
        firefox.start_session()
        firefox.navigate(report.as_uri())
        firefox.find_element("css selector", "#metric [value=fisher_ratio_corrected]").click()
        firefox.find_element("id", "metric-time").send_keys("\ue012")  # the left arrow
        firefox.navigate("about:blank")
        for move in (firefox.go_back, firefox.refresh):
            move()
            shown = firefox.find_element("id", "value").text
            assert shown.startswith("Fisher ratio, corrected, final, epoch 1:")
            controls = (firefox.find_element("id", name) for name in ("metric", "metric-time"))
            assert [c.get_property("value") for c in controls] == ["fisher_ratio_corrected", "3"]
    finally:
        firefox.cleanup()


@pytest.mark.parametrize("title", ["by layer and epoch", "by epoch, block_01"])
def test_a_value_is_read_by_pointer_keys_and_touch(visit, report, trained, title):
    rows = trained.table.query("metric == 'fisher_ratio_corrected' and layer == 'block_01'")
    expected = rows[["epoch", "value", "low", "high", "chance"]].to_numpy()
    figure = chart(visit(report, CHOSEN, **PHONE), title, "#metrics")
    plot = figure.locator(".plot")

    def read():
        return numbers_in(figure.locator(".readout").inner_text().split("epoch")[1])

    assert read() == pytest.approx(expected[1], rel=1e-3, abs=1e-9)
    box, ring = plot.bounding_box(), plot.locator("svg > circle").last.bounding_box()
    place = {"x": ring["x"] + ring["width"] / 2 - box["x"], "y": ring["y"] + 7 - box["y"]}
    for point in (plot.hover, plot.tap):
        plot.press("ArrowRight")
        assert read() == pytest.approx(expected[2], rel=1e-3, abs=1e-9)
        point(position=place)
        assert read() == pytest.approx(expected[1], rel=1e-3, abs=1e-9)


def test_every_metric_shows_its_measured_values_or_the_reason(visit, report, trained):
    page, table = visit(report), trained.table.query("epoch == 5")
    names = page.locator("#metric option").evaluate_all("all => all.map(each => each.value)")
    assert set(names) == set(table.metric)
    for name in names:
        page.select_option("#metric", name)
        where, shown = page.inner_text("#value").split(": ", 1)
        (row,) = table[(table.metric == name) & (table.layer == where.split(", ")[-2])].itertuples()
        if np.isnan(row.value):
            assert row.note in shown
        else:
            assert numbers_in(shown)[0] == pytest.approx(row.value, rel=1e-3, abs=1e-9), name
        assert re.search("is better.*(hance|eiling)", page.inner_text("#about"))
    undefined = visit(report, "#metric=token_coupling&layer=final").inner_text("#value")
    assert re.search(r"final, epoch 5: undefined: .*token", undefined)


def test_charts_refit_after_a_control_and_a_resize(visit, report):
    page = visit(report)
    page.fill("#metric-layer", "1")
    for width in (390, 800, 1300):
        page.set_viewport_size({"width": width, "height": 700})
        page.wait_for_function(
            """() => [...document.querySelectorAll('.plot')].every(plot => !plot.checkVisibility()
            || plot.firstChild.viewBox.baseVal.width === plot.clientWidth
            && plot.clientWidth > 300 && plot.clientHeight > 150)"""
        )
        assert overflow(page) <= 0


def test_isolated_classes_stay_isolated_in_a_steady_frame(visit, tmp_path):
    points, labels = blobs()
    turned = {"plain": points, "flipped": -points, "stretched": points * np.linspace(1, 1.2, 12)}
    page = visit(written(tgo.observe(turned, labels).results, tmp_path))
    for name in "13":
        page.locator("#projection .legend button", has_text=name).click()
    frames = []
    for layer in "210":
        page.fill("#projection-layer", layer)
        frames.append(table_of(page.locator("#projection")).set_index("id").sort_index())
        assert set(frames[-1].label) == {"1", "3"}
        assert page.locator("#projection .dots").count() == 2
    assert not frames[0].equals(frames[1])
    for frame in frames[1:]:
        assert frame[["x", "y"]].corrwith(frames[0][["x", "y"]]).min() > 0.95


def test_a_verdicts_chart_is_what_its_rule_read(visit, tmp_path):
    dip = through(0.01, 4.8, 0.04, 3.7, 0.2, 5.3, 1, 5.4)
    view = planted({"centroid_distance": lambda done, block: dip(done) * (1 + block)})
    page = visit(written(view.results, tmp_path))
    tested = [finding for finding in judge_claims(view) if finding.verdict != "untested"]
    assert len(tested) >= 9
    for finding in tested:
        card = page.locator(".finding", has_text=finding.claim.text)
        assert card.locator("figure").count() == len(finding.shown) > 0
    (dipping,) = [finding for finding in tested if finding.verdict == "supported"]
    figure = page.locator(".finding", has_text=dipping.claim.text).locator("figure").first
    curve = table_of(figure).set_index("epoch").value
    assert (curve.index[0], curve.idxmin()) == (1, 4)
    assert curve[4] == pytest.approx(3.7 * 14, rel=0.01)
    assert figure.locator("circle[r='7']").count() == len(dipping.shown[0].used) >= 3
    assert figure.locator("line[stroke-dasharray]").count() == 1


def runs():
    points, labels = blobs((40, 400))
    layers = {"early": points[:, :2], "late": points}
    return {
        "one layer": lambda: tgo.observe(points, labels),
        "two uneven classes": lambda: tgo.observe(layers, labels),
        "no labels": lambda: tgo.observe(layers),
        "labellings": lambda: tgo.observe(layers, {"kind": labels, "site": points[:, 5] > 0}),
        "constant": lambda: tgo.observe(np.ones((120, 2)), blobs()[1]),
    }


@pytest.mark.parametrize("kind", runs())
def test_a_page_has_no_dead_parts(visit, tmp_path, kind):
    page = visit(written(runs()[kind]().results, tmp_path), **PHONE)
    assert not re.search("epoch|NaN|undefined,|null", page.inner_text("main"), re.IGNORECASE)
    assert page.locator("#classes").is_visible() == (kind != "no labels")
    for slider in page.locator("input:visible").all():
        part = slider.locator("xpath=ancestor::section")
        before = part.locator("figcaption, #value").all_inner_texts()
        slider.fill("0")
        assert part.locator("figcaption, #value").all_inner_texts() != before
    for card in page.locator(".card:visible").all():
        assert card.inner_text().strip()
    assert overflow(page) <= 0
    assert serious_findings(page) == []


def test_another_labelling_has_its_own_classes(visit, tmp_path):
    page = visit(written(runs()["labellings"]().results, tmp_path))
    assert page.locator("#class option").all_inner_texts() == ["0", "1"]
    page.select_option("#view", "labelling site")
    assert page.locator("#class option").all_inner_texts() == ["False", "True"]


def test_fewer_images_keep_the_classes_in_proportion(visit, tmp_path):
    page = visit(written(runs()["two uneven classes"]().results, tmp_path))
    assert table_of(chart(page, "on fewer images")).images.tolist() == [55, 110, 220, 440]


def test_a_swipe_over_a_chart_scrolls_the_page(visit, report):
    page = visit(report, **PHONE)
    plot = page.locator("#metric-charts .plot").first
    plot.evaluate("plot => plot.scrollIntoView({block: 'center'})")
    drawn, start = plot.inner_html().split("<circle")[0], page.evaluate("scrollY")
    session = page.context.new_cdp_session(page)
    for kind, y in (("touchStart", 450), *(("touchMove", y) for y in range(430, 250, -20))):
        session.send(
            "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 200, "y": y}]}
        )
    page.wait_for_function(f"scrollY > {start} + 100")
    assert plot.inner_html().split("<circle")[0] == drawn
    assert overflow(page) <= 0


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_both_colour_schemes_are_readable_and_print_whole(visit, report, scheme):
    page = visit(report, color_scheme=scheme)

    def brightness():
        return numbers_in(page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]

    assert (brightness() < 60) == (scheme == "dark")
    assert serious_findings(page) == []
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 718, "height": 1040})  # A4 within its margins
    assert brightness() == 255
    assert overflow(page) <= 0
    cut = """() => [...document.querySelectorAll('.plot text')].filter(text => {
        const [a, b] = [text, text.ownerSVGElement].map(each => each.getBoundingClientRect());
        return a.left < b.left - 1 || a.right > b.right + 1 || a.bottom > b.bottom + 1;
    }).map(text => text.textContent)"""
    assert page.evaluate(cut) == []


def test_names_stay_text_in_the_page_and_in_every_export(visit, report):
    page = visit(report)
    assert page.locator("main b", has_text=re.compile("^x")).count() == 0
    assert sorted(page.locator("#projection .legend button").all_inner_texts()) == sorted(NAMES)
    by_class, read = chart(page, "by class", "#metrics"), []
    for _ in NAMES:
        by_class.locator(".plot").press("ArrowRight")
        read.append(by_class.locator(".readout").inner_text())
    assert all(any(f", {name}: " in text for text in read) for name in NAMES)

    as_cells = {f"'{name}" if name[0] == "=" else name for name in NAMES}
    assert set(table_of(by_class)["class"]) == as_cells
    drawing = ElementTree.fromstring(saved(page.locator("#projection"), "SVG"))
    assert set(NAMES) <= set(drawing.itertext())
    table = page.locator("#classes .card", has_text="Each class")
    assert set(pd.read_csv(io.StringIO(saved(table, "CSV")), dtype=str).Class) == as_cells
    assert "=1+1 \\& 50\\%\\_\\textbackslash{} & 30 &" in saved(table, "LaTeX")


def test_a_confused_pair_leads_to_its_images(visit, baseline, tmp_path):
    seen, page = tgo.load(baseline.path), visit(baseline.path / "plots/report.html")
    answers = [answer["sentence"] for answer in seen.findings["answers"]]
    assert page.locator("#answers li").all_inner_texts() == answers
    expect(page.locator("#lead .plot")).to_be_in_viewport(ratio=1)
    pair = seen.confusions.iloc[1]
    page.get_by_role(
        "button", name=f"{pair['count']} of {pair.label} taken for {pair.predicted}"
    ).click()
    wrong = seen.images.query("label == @pair.label and predicted == @pair.predicted")
    assert set(page.locator("#follow li b").all_inner_texts()) == set(wrong.id)
    assert page.locator("#follow li .tile").count() == len(wrong)
    assert table_of(chart(page, "over training", "#follow")).value.iloc[-1] == pytest.approx(
        len(wrong) / (seen.images.label == pair.label).sum()
    )
    page.locator("#projection .plot").hover()
    assert page.locator("#projection .readout .tile").is_visible()
    assert page.locator("#holds-images").is_visible()
    assert serious_findings(page) == []

    without = written(seen.results, tmp_path, pictures=False)
    assert "data:image" not in without.read_text()
    assert visit(without).locator("#holds-images, .tile").count() == 0


def test_copies_and_what_was_left_out_are_on_the_page(visit, tmp_path):
    points, labels = blobs()
    points[7], labels[7], labels[:2] = points[3], labels[3], -1
    ids = [f"<i>{row}" for row in range(len(labels))]
    page = visit(written(tgo.observe(points, labels, ids=ids).results, tmp_path))
    assert "Copy of <i>3" in page.inner_text("#copies")
    assert "<i>0, <i>1" in page.inner_text("#left-out")
    assert page.locator("main i").count() == 0


def test_the_comparison_names_hides_and_aligns_its_groups(visit, tmp_path):
    for depth in (2, 12):
        params = {"model": {"name": "vit", "depth": depth}, "train": {"seed": 0}}
        planted({}, 4, depth, params=params).results.write(tmp_path / str(depth))
    compare([str(tmp_path / "12"), str(tmp_path / "2")], tmp_path)
    page = visit(tmp_path / "compare.html")
    figure = chart(page, "over training")
    page.fill("#depth", "1")
    assert set(table_of(figure).series) == {"model.depth=12, block_01", "model.depth=2, block_01"}
    figure.locator(".plot").press("ArrowRight")
    assert re.match(r"model.depth=12, .*\(.* to .*\)", figure.locator(".readout").inner_text())
    assert figure.locator(".band").count() == 2
    figure.get_by_role("button", name="model.depth=2", exact=True).click()
    assert figure.locator(".band").count() == figure.locator(".line").count() == 1
    assert serious_findings(page) == []


def test_a_comparison_of_single_checkpoints_has_no_training_controls(visit, tmp_path):
    for kind in ("one layer", "two uneven classes"):
        runs()[kind]().results.write(tmp_path / kind)
    compare([str(tmp_path / "two uneven classes"), str(tmp_path / "one layer")], tmp_path)
    page = visit(tmp_path / "compare.html", **PHONE)
    assert page.locator("input:visible").count() == 0
    assert page.locator("figcaption").all_inner_texts() == ["Probe accuracy by depth"]
    assert overflow(page) <= 0


def repeated(results, checkpoints):
    """One checkpoint's results many times over, scaled so that each differs."""
    table, steps = results.geometry, range(checkpoints)
    geometry = pd.concat(
        table.assign(
            epoch=s, step=s, **{c: table[c] * (1 + s / 7) for c in ("value", "low", "high")}
        )
        for s in steps
    )
    arrays = {
        re.sub("/0(/|$)", rf"/{step}\1", key): values
        for key, values in results.arrays.items()
        for step in steps
    }
    manifest = results.manifest.replace(checkpoints=[Time(epoch=s, step=s) for s in steps])
    classes = results.classes.assign(step=steps[-1])
    return replace(results, manifest=manifest, geometry=geometry, classes=classes, arrays=arrays)


def test_a_hundred_classes_and_checkpoints_fit_in_25_mb(visit, tmp_path):
    points, labels = blobs((25,) * 100, 8)
    layers = {f"block_{n:02d}": points + n * np.sin(points) for n in range(14)}
    path = written(repeated(tgo.observe(layers, labels).results, 100), tmp_path)
    assert path.stat().st_size < 25e6
    assert visit(path).locator(".matrix tbody tr").count() == 16
