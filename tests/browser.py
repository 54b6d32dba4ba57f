"""Chromium, driven by Playwright, in front of Chartside and the sample EHR, which run on threads.

    def test_the_overview_names_the_patient(start_stage):
        stage = start_stage()                  # takes Chartside's settings
        page = stage.open("kidney")            # through a real SMART launch
        expect(page.get_by_text("Kenji Sample")).to_be_visible()
        assert axe_problems(page) == []

A console error, which a breach of the Content-Security-Policy also is, fails the test when it ends. Chartside
is at 127.0.0.1 and the EHR at localhost, so they are two sites, and third-party cookies are blocked.
"""

import asyncio
import re
import socket
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from pathlib import Path

import pytest

from cds_service.app import create_app
from cds_service.demo import SAMPLES
from cds_service.demo.hospital import CLIENT_ID, Hospital, serving
from cds_service.demo.hospital.app import on_a_thread
from cds_service.jobs.runner import Runner
from cds_service.runtime import Runtime
from cds_service.settings import QUEUES, Settings
from tests.builders import NOW
from tests.servers.programs import require

WIDTHS = (400, 1280)

_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--use-fake-device-for-media-stream",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--test-third-party-cookie-phaseout",
)
_PATIENCE_MS = 30_000


@contextmanager
def launched_chromium(program, *flags):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[*_FLAGS, *flags])
        yield browser
        browser.close()


class Servers:
    """Chartside and the sample EHR. Their clock starts at `start`, and runs.

    `resources` join the sample patients' in the EHR. With `jobs=False` the slow lane waits for `run_jobs()`.
    """

    def __init__(self, resources=(), samples=None, start=NOW, jobs=True, **settings):
        self._start, self._began = start, time.monotonic()
        with ExitStack() as stack:
            ours, theirs = (stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2))
            self.url = f"http://127.0.0.1:{ours.getsockname()[1]}"
            ehr_url = f"http://localhost:{theirs.getsockname()[1]}"
            usual = {"public_url": self.url, "smart_client_id": CLIENT_ID, "frame_ancestors": [ehr_url]}
            usual["deadline_seconds"] = 20  # a busy machine must not change the cards
            self.runtime = stack.enter_context(closing(Runtime.open_to_all(Settings(**usual | settings))))
            self.runtime.now, self.store = self.now, self.runtime.store
            self._runner = Runner(self.runtime.settings, self.store, self.now)
            self.ehr = Hospital(ehr_url, self.url, SAMPLES.values() if samples is None else samples, self.now)
            self.ehr.records.put(*resources)
            stack.enter_context(on_a_thread(create_app(self.runtime), ours))
            stack.enter_context(serving(self.ehr, theirs))
            if jobs:
                stack.enter_context(self._working())
            self._stack = stack.pop_all()

    def close(self):
        self._stack.close()

    def now(self):
        return self._start + timedelta(seconds=time.monotonic() - self._began)

    def wait(self, **span):
        self._start += timedelta(**span)

    def run_jobs(self):
        for job_id in self.store.jobs.due(QUEUES, self.now()):
            self._runner.run(job_id)

    def feedback(self):
        """All that is stored, by hook or in the app."""
        tenant = self.runtime.tenants[0].name
        runs = self.store.runs.latest(tenant, 100)
        return [item for run in reversed(runs) for item in self.store.cards.feedback_on(tenant, run.id)]

    @contextmanager
    def _working(self):
        ended = threading.Event()

        def work():
            while not ended.wait(0.2):
                self.run_jobs()

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()


class Stage(Servers):
    """With a fresh browser profile."""

    def __init__(self, browser, scale=1, **options):
        super().__init__(**options)
        self.errors, self._expected = [], []
        self.context = browser.new_context(viewport={"width": 1280, "height": 800}, device_scale_factor=scale)
        self._stack.callback(self.context.close)
        self.context.set_default_timeout(_PATIENCE_MS)
        self.context.on("console", lambda said: said.type == "error" and self._note(said))
        self.context.on("weberror", lambda raised: self.errors.append(str(raised.error)))

    def visit(self, url, width=1280):
        """In a new tab."""
        page = self.context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(url)
        return page

    def open(self, patient, app_context=None, path="", width=1280):
        """The app, for a sample's name or a Patient's id. `path` is below the launch, as "/ask"."""
        context = self.ehr.context(self._id(patient), app_context)
        page = self.visit(self.ehr.launch_url(context), width)
        if path:
            page.goto(re.match(r".*/app/[^/]+", page.url)[0] + path)
        return page

    def chart(self, patient, width=1280):
        """The patient's page in the sample EHR, which fires the hook."""
        return self.visit(f"{self.ehr.url}/patients/{self._id(patient)}", width)

    def expect_error(self, pattern):
        """Let console errors that match pass, such as "status of 404" for a page that is meant to refuse."""
        self._expected.append(pattern)

    def unexpected_errors(self):
        return [error for error in self.errors if not any(re.search(p, error) for p in self._expected)]

    def _id(self, patient):
        return patient if self.ehr.records.read(f"Patient/{patient}") else f"demo-{patient}"

    def _note(self, said):
        self.errors.append(f"{said.text} ({said.location['url']})")


def axe_problems(page):
    """axe-core's serious and critical findings, which include poor contrast, in a page or in one frame."""
    from axe_playwright_python.sync_playwright import Axe

    options = {"resultTypes": ["violations"], "iframes": False, "preload": False}
    return [
        f"{violation['id']} at {node['target']}: {node['failureSummary']}"
        for violation in Axe().run(page, options=options).response["violations"]
        if violation["impact"] in ("serious", "critical")
        for node in violation["nodes"]
    ]


def overflows(page):
    """Whether the reader would have to scroll sideways."""
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")


def problems(page):
    return axe_problems(page) + ["it overflows"] * overflows(page)


def screenshots(page, stem, widths=WIDTHS):
    """Save the whole page at each width, as STEM-400.png and so on."""
    size, paths = page.viewport_size, [Path(f"{stem}-{width}.png") for width in widths]
    for width, path in zip(widths, paths, strict=True):
        page.set_viewport_size({"width": width, "height": 800})
        page.screenshot(path=path, full_page=True, caret="initial")  # hiding it takes an inline style
    page.set_viewport_size(size)
    return paths


@pytest.fixture(scope="session")
def _chromium():
    with launched_chromium(require("chromium", "apt-get install chromium")) as browser:
        loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)
        yield browser, loop
        asyncio._set_running_loop(loop)


@pytest.fixture
def chromium(_chromium):
    """Playwright leaves its loop marked as running, which would stop other tests from running their own."""
    browser, loop = _chromium
    asyncio._set_running_loop(loop)
    yield browser
    asyncio._set_running_loop(None)


@pytest.fixture
def start_stage(chromium):
    """start_stage(resources=(), samples=None, jobs=True, **settings)."""
    stages = []
    with ExitStack() as stack:

        def start(**options):
            stages.append(stack.enter_context(closing(Stage(chromium, **options))))
            return stages[-1]

        yield start
    assert [error for stage in stages for error in stage.unexpected_errors()] == []


@pytest.fixture
def stage(start_stage):
    return start_stage()
