"""Running `chartside demo`, and a server for it to load."""

import os
import pty
import re
import select
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from click.testing import CliRunner
from flask import Flask, request
from werkzeug.serving import make_server

from cds_service.cli import main

CHARTSIDE = str(Path(sys.executable).with_name("chartside"))


def run(*arguments):
    return CliRunner().invoke(main, ["demo", *arguments], catch_exceptions=False)


@contextmanager
def in_a_terminal(*arguments, program=CHARTSIDE):
    """The demo and what it has printed, once it waits."""
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [program, "demo", "--port", "0", *arguments], stdout=theirs, stderr=theirs
    ) as process:
        try:
            printed, deadline = b"", time.monotonic() + 300
            while b"Open the sample EHR" not in printed.rpartition(b"\n")[0]:
                assert process.poll() is None, printed
                assert time.monotonic() < deadline, printed
                if select.select([ours], [], [], 1)[0]:
                    printed += os.read(ours, 65536)
            yield process, re.sub(r"\x1b\[[0-9;]*m", "", printed.decode(errors="replace"))
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def open_chart(ehr, patient_id):
    """The sample EHR's page for a patient, and the app's page that its first card links to."""
    token = re.search(r'name="csrf_token" value="(.*?)"', ehr.get("/").text)[1]
    chart = ehr.post(f"/patients/{patient_id}", data={"csrf_token": token, "do": "open"})
    return chart, ehr.get(re.search(r'href="(\S*launch\?context=.*?)"', chart.text)[1])


@contextmanager
def answering(respond):
    """A server that answers each transaction with respond(bundle)."""
    app = Flask(__name__)
    app.post("/fhir")(lambda: respond(request.json))
    server = make_server("127.0.0.1", 0, app)
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.port}/fhir"
    finally:
        server.shutdown()
        thread.join()
        server.server_close()
