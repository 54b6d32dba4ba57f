"""Take the README's screenshots, of synthetic patients, from the running product.

Run `.venv/bin/python -m docs.screenshots` at the repository's root, after `make install`.
"""

import os
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from cds_service.demo.service import users_variables
from tests.browser import Stage, launched_chromium

FOLDER = Path(__file__).parent / "images"
SCALE = 1.25
"""Given to the browser as well as the page, or a cross-site frame is drawn blurred."""


def save(page, name, height):
    page.set_viewport_size({"width": 1280, "height": height})
    page.mouse.move(0, 0)
    path = FOLDER / f"{name}.png"
    page.screenshot(path=path, caret="initial")
    print(f"{path.name}: {path.stat().st_size // 1000} kB")


def card_and_panel(stage):
    ehr = stage.chart("kidney")
    ehr.get_by_role("article", name="Acute kidney injury").get_by_role("link", name="See why").first.click()
    ehr.frame_locator("iframe").get_by_role("img", name="Creatinine over time").wait_for()
    save(ehr, "card-and-evidence", 772)


def risk(stage):
    ehr = stage.chart("icu")
    link = ehr.get_by_role("article", name="Risk of death").get_by_role("link", name="See why").first
    save(stage.visit(stage.ehr.url + link.get_attribute("href")), "risk", 1030)


def order(stage):
    ehr = stage.visit(f"{stage.ehr.url}/patients/demo-clinic/orders")
    ehr.get_by_role("button", name="Metformin").click()
    ehr.get_by_role("article").wait_for()
    ehr.get_by_role("status").get_by_text("Drafted").wait_for(state="hidden")
    save(ehr, "order", 800)


def main():
    program = shutil.which("chromium") or sys.exit("Install Chromium: apt-get install chromium")
    for name in users_variables():
        del os.environ[name]
    FOLDER.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        launched_chromium(program, f"--force-device-scale-factor={SCALE}") as browser,
        closing(Stage(browser, scale=SCALE, data_dir=folder)) as stage,
    ):
        stage.runtime.warm()
        stage.chart("ward").get_by_role("article").first.wait_for()  # the first hook is slower than the rest
        for scene in (card_and_panel, risk, order):
            scene(stage)
    sys.exit("\n".join(stage.errors) or None)


if __name__ == "__main__":
    main()
