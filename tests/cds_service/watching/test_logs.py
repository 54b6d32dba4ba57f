import errno
import logging
import sys
import threading
import uuid
import warnings
from datetime import datetime

import httpx
import pytest

from cds_service import logs
from cds_service.store import StoreUnavailable
from fhir_adapter.ehr import transport
from tests.builders import NOW, observation, patient
from tests.cds_service.jobs.test_slow_lane import jobs, reader, study
from tests.servers.scripted_fhir import ScriptedFhir
from tests.service import REVIEW, Client, about, hook
from tests.watching import logging_as_served

__all__ = ["reader"]

SECRET = "".join(("Planted", "name"))
library = logging.getLogger("some.library")


def fail(*_):
    raise ValueError(SECRET)


def test_a_hook_leaves_one_line_that_leads_to_its_record(service):
    request = hook(observation("potassium", 7.1))
    with logging_as_served() as log:
        [card] = service.cards(request)
        service.http.get("/readyz")
    [line] = log.lines
    assert datetime.fromisoformat(line["time"]).tzinfo
    assert line.items() >= {
        ("level", "info"),
        ("tenant", "local"),
        ("route", "patient-review"),
        ("status", 200),
        ("cards", 1),
        ("hookInstance", request["hookInstance"]),
        ("trajectory", about(card)["trajectory"]),
    }


def test_a_fetching_threads_lines_have_their_own_hooks_instance(service, monkeypatch):
    monkeypatch.setattr(transport, "_exchange", fail)
    with ScriptedFhir() as fhir:
        for _ in range(2):  # the second uses the first one's threads
            request = hook(fhirServer=fhir.url, prefetch={"allergies": ...})
            with logging_as_served() as log:
                service.cards(request)
            assert "fhir_adapter.ehr.transport" in {line["logger"] for line in log.lines}
            assert {line.get("hookInstance") for line in log.lines} == {request["hookInstance"]}


def test_a_jobs_lines_name_it_and_the_hook_that_queued_it(reader, service):
    service.cards(request := hook(study()))
    with logging_as_served() as log:
        service.work()
    [job], last = jobs(service), log.lines[-1]
    assert {(line["job"], line["tenant"]) for line in log.lines} == {(job.id, "local")}
    assert (last["hookInstance"], last["trajectory"]) == (request["hookInstance"], job.run_id)


def test_a_refusal_has_the_instance_unless_the_caller_is_a_stranger(start_service, tmp_path, monkeypatch):
    client = Client(tmp_path)
    service = start_service(
        ehr=[client.entry(rate_limits={"hooks_per_second": 0.001, "burst_seconds": 3000})]
    )

    def refused(request, path=REVIEW, **claims):
        with logging_as_served() as log:
            response = service.http.post(path, json=request, headers=client.headers(path, NOW, **claims))
        [line] = log.lines
        assert line["status"] == response.status_code
        return line["status"], line.get("hookInstance") == request["hookInstance"]

    def down(*_):
        raise StoreUnavailable("The database is not available.")

    assert refused(hook(), iss="https://stranger.example.org") == (401, False)
    assert refused(hook(), aud="https://elsewhere.example.org") == (401, True)
    with monkeypatch.context() as patch:
        patch.setattr(service.runtime.authenticator, "_first_use", down)
        assert refused(hook()) == (503, True)
    assert refused(hook(context={})) == (400, True)
    assert refused(hook(), "/cds-services/no-such") == (404, True)
    assert refused(hook(prefetch={"patient": ...})) == (412, True)
    assert refused(hook()) == (429, True)


@pytest.mark.parametrize("refused", [{}, {"hook": "order-sign"}])
def test_an_instance_that_could_be_about_the_patient_is_logged_as_a_digest(service, refused):
    own_id = str(uuid.uuid4())
    instances = [SECRET, SECRET, "4711", f'{uuid.uuid4()}\n{{"level": "{SECRET}"}}', "\ud800", own_id.upper()]
    with logging_as_served() as log:
        for instance in instances:
            service.post(hook(patient(id=own_id), hookInstance=instance, **refused))
    logged = [line["hookInstance"] for line in log.lines]
    assert all(each.startswith("digest:") for each in logged)
    assert (len(logged), len(set(logged))) == (6, 5)
    assert SECRET not in log.getvalue()


def test_no_url_is_logged(service):
    paths = ("/{}", "/api/v1/trajectories/{}", "/app/{}/x", "/models/{}", "/cds-services?patient={}")
    with logging_as_served() as log:
        for path in paths:
            service.http.get(path.format(SECRET))
        service.post(hook(), f"/cds-services/{SECRET}")
    assert len(log.lines) == 6
    assert SECRET not in log.getvalue()


def test_a_library_keeps_its_words_and_loses_its_values(monkeypatch):
    with logging_as_served() as log, ScriptedFhir() as fhir:
        library.warning("Cannot reach %s after %d tries: %r", SECRET, 4711, KeyError(SECRET))
        library.warning(f"Cannot reach {SECRET}")
        library.warning(f"{SECRET} had %d tries", 3)
        library.warning(ValueError(SECRET))
        try:
            fail()
        except ValueError:
            library.exception("It broke", stack_info=True)
        monkeypatch.setattr(logging.getLogger("httpx"), "isEnabledFor", lambda _: True)
        httpx.get(f"{fhir.url}/Patient/{SECRET}", trust_env=False)
    said = [line["message"] for line in log.lines]
    assert said[0] == "Cannot reach _ after _ tries: KeyError"
    assert all(each.endswith("is withheld") for each in said[1:4])
    assert said[4].startswith("It broke: ValueError in fail (test_logs.py:")
    assert said[5].startswith("HTTP Request")
    assert SECRET not in log.getvalue()


def test_warnings_and_uncaught_errors_are_lines_with_a_place_and_no_message():
    class Doomed:
        __del__ = fail

    with logging_as_served() as log:
        warnings.warn(SECRET, RuntimeWarning, stacklevel=1)
        logging.captureWarnings(True)
        warnings.warn(SECRET, RuntimeWarning, stacklevel=1)
        logging.captureWarnings(False)
        (thread := threading.Thread(target=fail)).start()
        thread.join()
        Doomed()
        try:
            fail()
        except ValueError:
            sys.excepthook(*sys.exc_info())
    assert ["test_logs.py:" in line["message"] for line in log.lines] == [True] * 5
    assert SECRET not in log.getvalue()


def test_a_system_error_says_what_the_system_said_and_not_the_files_name():
    assert logs.where(OSError(errno.ENOSPC, SECRET, SECRET)) == "OSError (No space left on device)"


@pytest.mark.parametrize("form", ["json", "text"])
def test_nothing_can_begin_a_line_of_its_own(form):
    with logging_as_served(form) as log, logs.about(tenant="general"):
        logs.log_failure(logging.getLogger("cds_service"), "one\ntwo\r\x1b[2J\u2028" + "x" * 9000, KeyError())
    [line] = log.getvalue().splitlines()
    assert (line.isprintable(), len(line) < 4096, "general" in line) == (True, True, True)


@pytest.mark.parametrize("terminal", [True, False])
def test_a_terminal_gets_text_and_anything_else_json(monkeypatch, terminal):
    monkeypatch.setattr("tests.watching.Log.isatty", lambda _: terminal)
    with logging_as_served("auto") as log:
        library.warning("Hello")
    assert log.getvalue().endswith("WARNING Hello\n" if terminal else '"message": "Hello"}\n')
