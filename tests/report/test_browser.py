"""report.html in headless Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from maxparity.api import open_run
from maxparity.records.results import Local
from maxparity.store.layout import LOCAL
from maxparity.store.tables import read_records

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
HOSTILE = "</script><img src=x onerror=alert(1)>"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not CHROMIUM and not os.environ.get("CI"), reason="Chromium is not installed"
    ),
]


def test_the_page_works_offline_and_shows_tokens_as_text(verdict_of, tmp_path):
    (tmp_path / "p.txt").write_text(HOSTILE)
    verdict_of("net.layers[1].mlp.act_fn = torch.nn.ReLU()", prompts=tmp_path / "p.txt")
    local = read_records(open_run(tmp_path / "out").entry("compare") / LOCAL, Local)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1280, "height": 720}, offline=True)
        events = []
        for kind in ("pageerror", "console", "dialog", "requestfailed"):
            page.on(kind, lambda event: events.append(event))
        page.goto((tmp_path / "out/report.html").as_uri())

        for words in ("graph", "confirmed", "reproduces the candidate", "Use SiLU"):
            assert page.get_by_text(words).first.bounding_box()["y"] < 600, (
                "not on the first screen"
            )
        assert page.locator("#site-cells td").last.inner_text() == "FAULT"
        page.locator("#heat").click(position={"x": 0, "y": 0})
        assert page.locator("#heat-hover").inner_text().startswith('embed_tokens:out · short[0] "T')
        assert page.locator("#site-cells td").first.inner_text() == "embed_tokens:out"
        faulty = page.evaluate("""() => {
            const {width, height} = heat;
            const {data} = heat.getContext("2d").getImageData(0, 0, width, height);
            const rows = [...document.getElementById("heat-site").options].map((o) => o.text);
            return rows.filter((_, row) => data[4 * row * width + 2] < 100);
        }""")
        assert faulty == ["layers.1.mlp:out"]
        assert HOSTILE in page.locator("body").text_content()
        assert (page.locator("img").count(), events) == (0, [])

        page.get_by_text("Show this site token by token").click()
        worst = next(row for row in local if row.tap == "layers.1.mlp:out")
        where = f"layers.1.mlp:out · {worst.probe}[{worst.position}]"
        assert page.locator("#site-worst").inner_text().startswith(f"Worst token: {where}")
        page.locator("#heat").press("ArrowUp")
        assert page.locator("#site-cells td").first.inner_text() != "layers.1.mlp:out"
        assert f"{worst.probe}[{worst.position}]" in page.locator("#heat-hover").inner_text()

        page.set_viewport_size({"width": 375, "height": 700})
        page.evaluate("document.querySelectorAll('details').forEach((part) => part.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
