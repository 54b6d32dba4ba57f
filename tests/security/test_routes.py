"""Every route in the application's URL map, called by nobody, by another tenant and by its own tenant."""

import re
import uuid
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from tests.builders import bundle, patient
from tests.cds_service.smart.clinic import reader
from tests.hospital import hospital
from tests.radiographs import imaging_study
from tests.servers.scripted_speech import scripted_speech
from tests.service import REVIEW, about, hook
from tests.workups import HIGH, KIDNEY, answer

__all__ = ["reader"]

OPEN = {
    "/healthz",
    "/readyz",
    "/metrics",
    "/api/v1/openapi.json",
    "/models",
    "/models/<id>",
    "/static/<path:filename>",
    "/smart/jwks.json",
    "/smart/launch",
}
NO_PAGE = {"/smart/callback", "/smart/<path:rest>", "/app", "/app/<path:rest>"}
"""Without a sign-in under way, these only ever refuse. Any route in neither set must ask who is calling."""

CHART = (patient(), *KIDNEY, imaging_study(id="new"))
VALUES = {"service_id": "patient-review", "name": "radiograph", "place": 0, "number": 0}
VALUES |= {"id": "icu-mortality", "filename": "app.css", "rest": "no/such/page"}
FORM = {"text": "Chest pain for an hour.", "question": "Why?", "outcome": "agreed"}


class Caller(NamedTuple):
    """What one hospital can prove of itself, and the ids of what is stored about its patient p1."""

    ehr: object
    launch: str
    secret: str
    csrf_token: str
    ids: dict


class Walk:
    def __init__(self, service):
        self.service, self.application = service, service.http.application

    def routes(self):
        for rule in self.application.url_map.iter_rules():
            yield from ((method, rule.rule) for method in sorted(rule.methods - {"HEAD", "OPTIONS"}))

    def guarded(self):
        return [(method, rule) for method, rule in self.routes() if rule not in OPEN | NO_PAGE]

    def admitted(self, ehr):
        """Sign in, and leave one of everything: a card, a question's job, and each kind of run."""
        browser = self.application.test_client()
        launch = browser.get(ehr.begin(browser, self.service.now)).location.split("/")[2]
        app = f"/app/{launch}"
        csrf_token = re.search(r'name="csrf_token" value="(\w+)"', browser.get(f"{app}/ask").text)[1]
        form = FORM | {"csrf_token": csrf_token}
        pages = ("ask", "differential", "message")
        ids = {page: browser.post(f"{app}/{page}", data=form).location.rpartition("/")[2] for page in pages}
        card = self.service.cards(hook(*CHART, fhirServer=ehr.fhir.url), client=ehr.client)[0]
        self.service.work()
        runs = {header.pipeline: header.id for header in self.service.store.runs.latest(ehr.name, 1000)}
        ids |= {"chest": runs["chest"], "hook": about(card)["trajectory"], "card": card["uuid"]}
        return Caller(ehr, launch, browser.get_cookie("chartside", path=app).value, csrf_token, ids)

    def call(self, method, rule, target, caller=None, headers=None):
        """Ask for what is `target`'s, with `caller`'s credentials, if any."""
        run = next((page for page in ("differential", "message") if f"/{page}/" in rule), "chest")
        values = VALUES | {"launch_id": target.launch, "job_id": target.ids["ask"], "run_id": target.ids[run]}
        path = re.sub(r"<(?:\w+:)?(\w+)>", lambda name: str(values[name[1]]), rule)
        if caller and rule.startswith("/app/"):
            headers = {"Cookie": f"chartside={caller.secret}", "X-CSRF-Token": caller.csrf_token}
        elif caller:
            headers = caller.ehr.api if "/api/" in rule else caller.ehr.client.headers(path, self.service.now)
        sent = _body(rule, target) if method == "POST" else {}
        query = {"fhir_server": target.ehr.fhir.url} if sent and "/api/" in rule else {}
        query |= {"iss": target.ehr.fhir.url} if rule == "/smart/launch" else {}
        stranger = self.application.test_client(use_cookies=False)
        return stranger.open(path, method=method, headers=headers, query_string=query, **sent)

    def feedback_of(self, owner):
        cards = self.service.store.cards
        return [item for run in self.runs_of(owner) for item in cards.feedback_on(owner.ehr.name, run)]

    def runs_of(self, owner):
        return [header.id for header in self.service.store.runs.latest(owner.ehr.name, 1000)]


def _body(rule, target):
    if rule.startswith("/app/"):
        return {"data": b"RIFF\0\0\0\0WAVEfmt " + bytes(64) if rule.endswith("/speech") else FORM}
    if rule.endswith("/feedback"):
        return {"json": {"feedback": [{"card": target.ids["card"], "outcome": "accepted"}]}}
    if rule.startswith("/cds-services"):
        return {"json": hook(fhirServer=target.ehr.fhir.url) | {"prefetch": {}}}
    chart = bundle(*CHART)
    return {"json": chart if rule.endswith("/assessments") else {"text": FORM["text"], "chart": chart}}


@pytest.fixture
def tenants(start_service, reader, llm, tmp_path, monkeypatch):
    """(walk, owner, other). Both hospitals have a patient p1 with the same chart, and a user u1."""
    llm.script(answer(claims=[HIGH]))
    with ExitStack() as stack:
        ehrs = [stack.enter_context(hospital(tmp_path, name, *CHART)) for name in ("general", "other")]
        for name, value in (ehrs[0].variables | ehrs[1].variables).items():
            monkeypatch.setenv(name, value)
        speech = {"base_url": stack.enter_context(scripted_speech("Chest pain.")).url}
        entries = [ehr.entry(dicomweb_servers=[{"url": f"{ehr.fhir.url}/images"}]) for ehr in ehrs]
        walk = Walk(start_service(ehr=entries, llm=llm.settings(), speech=speech))
        yield walk, *map(walk.admitted, ehrs)


def test_every_route_refuses_nobody_and_the_wrong_tenant_and_serves_its_own(tenants):
    walk, owner, other = tenants
    assert {rule for _, rule in walk.routes()} >= OPEN | NO_PAGE
    runs, fetches = walk.runs_of(owner), len(owner.ehr.fhir.requests)

    as_nobody(walk, owner)
    with_the_wrong_kind_of_credential(walk, owner)
    as_the_wrong_tenant(walk, owner, other)

    assert (walk.runs_of(owner), len(owner.ehr.fhir.requests)) == (runs, fetches)
    assert walk.feedback_of(owner) == []
    for method, rule in walk.guarded():
        response = walk.call(method, rule, owner, owner)
        assert response.status_code in (200, 303), (method, rule, response.text)
    assert len(walk.feedback_of(owner)) == 2  # the EHR's and the app's


def as_nobody(walk, owner):
    for method, rule in walk.routes():
        expected = (200, 302) if rule in OPEN else (400, 404) if rule in NO_PAGE else (401,)
        for verb in (method, "HEAD") if method == "GET" else (method,):
            with walk.call(verb, rule, owner) as response:
                assert response.status_code in expected, (verb, rule)
                assert not any(id in response.text for id in owner.ids.values()), (verb, rule)


def with_the_wrong_kind_of_credential(walk, owner):
    """A hook's token, the API's key and a launch's cookie each open their own door only."""
    for method, rule in walk.guarded():
        held = {
            "/cds-services": owner.ehr.client.headers(REVIEW, walk.service.now),
            "/api/": owner.ehr.api,
            "/app/": {"Cookie": f"chartside={owner.secret}", "X-CSRF-Token": owner.csrf_token},
        }
        for headers in (headers for door, headers in held.items() if not rule.startswith(door)):
            assert walk.call(method, rule, owner, headers=headers).status_code == 401, (method, rule)


def as_the_wrong_tenant(walk, owner, other):
    from_own_launch, runs = owner._replace(launch=other.launch), walk.runs_of(owner)
    invented = from_own_launch._replace(ids={kind: str(uuid.uuid4()) for kind in owner.ids})
    for method, rule in walk.guarded():
        if "<launch_id>" in rule:
            assert walk.call(method, rule, owner, other).status_code == 401, (method, rule)
        response = walk.call(method, rule, from_own_launch, other)
        if re.search("<(run|job)_id>|/feedback", rule):  # just as if it had never been
            never = walk.call(method, rule, invented, other)
            assert (response.status_code, response.text) == (never.status_code, never.text), (method, rule)
            assert response.status_code == 404 or response.json["recorded"] == 0, (method, rule)
        elif method == "POST" and "<launch_id>" not in rule:  # it names the owner's FHIR server
            assert response.status_code in (400, 412), (method, rule)
            assert re.search("fhir_servers", response.text), (method, rule)
        else:  # it names nothing, and shows the caller's own
            assert response.status_code < 400, (method, rule)
            assert not any(id in response.text for id in (*runs, owner.ids["ask"]))
