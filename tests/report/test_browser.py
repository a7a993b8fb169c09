"""report.html in headless Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from maxparity.api import open_run

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
HOSTILE = "</script><img src=x onerror=alert(1)>"
RELU = "net.layers[1].mlp.act_fn = torch.nn.ReLU()"
CLAMP = """
    def forward(x, mlp=net.layers[1].mlp):
        gate, up = mlp.gate_proj(x), mlp.up_proj(x)
        up = up.clamp(max=0.75)
        return mlp.down_proj(mlp.act_fn(gate) * up)
    net.layers[1].mlp.forward = forward
"""
POSITIONS = """
    def shift(module, args, kwargs):
        if (at := kwargs["position_ids"]).numel() == 1 and at[0, 0] >= 128:
            return args, {"position_ids": at - at[0, 0]}
    net.rotary_emb.register_forward_pre_hook(shift, with_kwargs=True)
"""
TAP = "layers.1.mlp:out"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not CHROMIUM and not os.environ.get("CI"), reason="Chromium is not installed"
    ),
]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page_of(browser, verdict_of, tmp_path):
    """Each page is offline, must raise no error, and must fit a phone when all of it is open."""
    page, events = browser.new_page(viewport={"width": 1280, "height": 720}, offline=True), []
    for kind in ("pageerror", "console", "dialog", "requestfailed"):
        page.on(kind, lambda event: events.append(event))

    def open_page(patch=None, **settings):
        verdict_of(patch, **settings)
        page.goto((tmp_path / "out/report.html").as_uri())
        return page

    yield open_page
    page.set_viewport_size({"width": 375, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach((part) => part.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert events == []
    page.close()


def heights(page, *texts):
    return [page.get_by_text(text).first.bounding_box()["y"] for text in texts]


def test_the_first_screen_leads_from_a_sentence_to_a_command(page_of):
    order = [
        "something other",
        "uses ReLU",
        "self.act_fn(",
        "confirmed",
        "Use SiLU",
        "maxparity run",
    ]
    found = heights(page_of(RELU), *order)
    assert found == sorted(found)
    assert found[-1] < 650


def test_tokens_stay_text_and_only_the_faulty_tap_is_dark(page_of, tmp_path):
    (tmp_path / "p.txt").write_text(HOSTILE)
    page = page_of(RELU, prompts=tmp_path / "p.txt")
    assert page.locator("#site-cells td").nth(1).inner_text() == "FAULT"
    page.locator("#heat").click(position={"x": 0, "y": 0})
    assert page.locator("#heat-hover").inner_text().startswith('embed_tokens:out · short[0] "T')
    assert page.locator("#site-cells td").first.inner_text() == "embed_tokens:out"
    faulty = page.evaluate("""() => {
        const {width, height} = heat;
        const {data} = heat.getContext("2d").getImageData(0, 0, width, height);
        const rows = [...document.getElementById("heat-site").options].map((o) => o.text);
        return rows.filter((_, row) => data[4 * row * width + 2] < 100);
    }""")
    assert faulty == [TAP]
    assert HOSTILE in page.locator("body").text_content()
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("patch", [RELU, "net.layers[1].mlp.down_proj.weight[0] = torch.nan"])
def test_the_finding_the_map_and_the_table_name_one_worst_token(page_of, tmp_path, patch):
    page = page_of(patch)
    (worst,) = (r for r in open_run(tmp_path / "out").metrics().to_pylist() if r["tap"] == TAP)
    token, error = f"{worst['probe']}[{worst['position']}]", f"{worst['error']:.1e}"
    assert f"at position {worst['position']} of" in page.locator(".worst").inner_text()

    page.get_by_role("link", name="the plot").click()
    expect(page.locator("g:target .origin")).to_be_in_viewport()
    assert page.locator("g:target title").text_content().startswith(TAP)
    page.get_by_role("link", name="the table").click()
    expect(page.locator("tr:target")).to_be_in_viewport()
    assert all(text in page.locator("tr:target").inner_text() for text in (TAP, token, error))
    page.get_by_role("link", name="the map").click()
    expect(page.locator("#heat")).to_be_in_viewport()
    assert all(text in page.locator("#site-worst").inner_text() for text in (TAP, token, error))


def test_the_keyboard_reaches_each_token_and_back_restores_the_view(page_of):
    page = page_of(RELU)
    hover, site = page.locator("#heat-hover"), page.locator("#heat-site")
    page.get_by_role("link", name="the map").press("Enter")
    expect(page.locator("#heat")).to_be_focused()
    for key in ("Home", "ArrowRight", "ArrowUp"):
        page.keyboard.press(key)
    assert " · short[1] " in hover.inner_text()
    assert site.input_value() != TAP
    page.locator("#heat-layer").select_option("inherited")
    before = site.input_value(), hover.inner_text()

    for leave in (page.get_by_role("link", name="lm_head:out").first.click, page.reload):
        leave()
        if leave != page.reload:
            expect(site).to_have_value("lm_head:out")
            page.go_back()
        expect(site).to_have_value(before[0])
        assert page.locator("#heat-layer").input_value() == "inherited"
        assert hover.inner_text() == before[1]
        assert page.locator("#site-cells td").first.inner_text() == before[0]


def test_the_two_computations_stand_side_by_side(page_of):
    page = page_of(CLAMP)
    page.get_by_role("link", name="the two computations").click()
    candidate, reference = page.locator(".steps .parting").all()
    assert candidate.inner_text().startswith("clamps to 0.75 fault.py:")
    assert reference.inner_text() == "nothing"
    assert candidate.bounding_box()["y"] == reference.bounding_box()["y"]
    for part, products in ((".before", 2), (".after", 1)):
        sides = page.locator(f".steps {part}").all_inner_texts()
        assert [text.count("multiplies matrices") for text in sides] == [products] * 2
    own, other = page.locator(".listing .marked").all_inner_texts()
    assert ("up.clamp" in own, "self.up_proj" in other) == (True, True)
    assert "def forward(self, x)" in page.locator(".listing").last.inner_text()


def test_parity_leads_with_what_was_not_checked_and_folds_the_control(page_of):
    page = page_of()
    assert heights(page, "its tokenizer and template go unchecked")[0] < 650
    expect(page.get_by_text("planted fault")).to_be_hidden()


def test_a_fault_of_decoding_says_why_it_matters(page_of):
    page = page_of(POSITIONS)
    assert max(heights(page, "can get wrong text", "each position has its own limit")) < 650
    expect(page.get_by_text("they do not show this fault")).to_be_visible()
