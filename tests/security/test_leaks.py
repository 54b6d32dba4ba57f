"""A name, a patient id and a token go through a real server, worker and broker, and must be left nowhere."""

import base64
import json
import re
import sqlite3
import threading
import uuid
import zlib
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime

import pytest
import redis

from tests.builders import ago, bundle, draft, observation, patient, resource
from tests.fuzzing.mutation import paths, replaced
from tests.fuzzing.seeds import attachment
from tests.hospital import hospital
from tests.servers.chartside import environment, eventually, serving, working
from tests.servers.programs import free_port
from tests.servers.scripted_fhir import Answer, searchset
from tests.servers.scripted_llm import call, raw
from tests.service import REVIEW, about, hook

pytestmark = pytest.mark.server

NAME, PATIENT_ID, TOKEN = PLANTED = "Quillfeather", "zq7713009x", "tokenw5k8p2m4r6"
ALL = " ".join(PLANTED)
SUBJECT = {"reference": f"Patient/{PATIENT_ID}", "display": NAME}
NOW = datetime.now(UTC)
CHART = (
    patient(id=PATIENT_ID, name=[{"family": NAME}], identifier=[{"value": PATIENT_ID}]),
    observation("potassium", 7.1, at=ago(NOW, hours=1), id=f"k-{PATIENT_ID}", subject=SUBJECT),
    observation("creatinine", 1.0, at=ago(NOW, days=2), subject=SUBJECT, note=[{"text": ALL}]),
    observation("creatinine", 3.5, at=ago(NOW, hours=1), subject=SUBJECT),
    observation("sodium", 140, NAME, at=ago(NOW, hours=1), subject=SUBJECT),
    resource("Condition", subject=SUBJECT, code={"text": ALL}, onsetDateTime=NAME),
    resource("DocumentReference", subject=SUBJECT, date=ago(NOW), content=[{"attachment": attachment(ALL)}]),
)


def found(data, sought=PLANTED):
    """Which of them it holds in any letter case: as text, as UTF-16, in base64 or compressed."""
    forms = [data, data.replace(b"\0", b"")]
    for run in re.findall(rb"[\w+/-]{16,}", data):
        forms += (base64.urlsafe_b64decode(run[skip:][: (len(run) - skip) // 4 * 4]) for skip in range(4))
    for start in re.finditer(rb"\x78[\x01\x5e\x9c\xda]", data):
        with suppress(zlib.error):
            forms.append(zlib.decompressobj().decompress(memoryview(data)[start.start() :]))
    everything = b"\n".join(forms).lower()
    return [each for each in sought if each.lower().encode() in everything]


class Site:
    def __init__(self, http, ehr):
        self.http, self.ehr, self.errors, self.addresses = http, ehr, [], []
        http.event_hooks["response"] = [self._keep]

    def _keep(self, response):
        self.addresses.append(response.headers.get("Location", ""))
        if response.status_code >= 400:
            self.errors.append(f"{response.status_code} {response.headers} {response.read().decode()}")

    def hook(self, body, path=REVIEW, **claims):
        headers = self.ehr.client.headers(aud=str(self.http.base_url.join(path)), **claims)
        return self.http.post(
            path, headers=headers, content=body if isinstance(body, str) else json.dumps(body)
        )

    def api(self, path, body=None):
        return self.http.request(
            "POST" if body else "GET", f"/api/v1/{path}", json=body, headers=self.ehr.api
        )

    def request(self, **fields):
        authorization = {"access_token": TOKEN, "subject": NAME}
        given = {"fhirServer": self.ehr.fhir.url, "fhirAuthorization": authorization} | fields
        return hook(*CHART, user=f"Practitioner/{NAME}") | given

    def ended(self, job):
        return eventually(
            lambda: (own := self.api(f"jobs/{job}").json())["state"] in ("done", "failed") and own
        )


def with_each_part_replaced(document):
    """By the planted words as a text, and as the name of a field."""
    for path in paths(document):
        yield from (replaced(document, path, value) for value in (ALL, {ALL: ALL}))
    yield document | {ALL: ALL}


def send_hooks(site):
    assert site.hook(site.request(hookInstance=PATIENT_ID)).status_code == 200
    [card, *_] = site.hook(site.request(prefetch={})).json()["cards"]
    for wrong in with_each_part_replaced(site.request(prefetch={"patient": None})):
        site.hook(wrong)
    ordering = site.request(hook="order-sign")
    ordering["context"]["draftOrders"] = bundle(draft(NAME, ALL, subject=SUBJECT), {"resourceType": NAME})
    assert site.hook(ordering, "/cds-services/order-check").status_code == 200
    assert site.hook(json.dumps(site.request())[:-40] + ALL).status_code == 400
    assert site.hook(site.request(), f"/cds-services/{PATIENT_ID}").status_code == 404
    assert site.hook(site.request(), sub=NAME, exp=1).status_code == 401
    assert site.http.post(REVIEW, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 401
    assert site.http.get(f"/Patient/{PATIENT_ID}?name={NAME}&access_token={TOKEN}").status_code == 404
    assert site.http.get("/healthz", headers={"Content-Length": "0", "Cookie": TOKEN * 2000}).is_error
    item = {"card": card["uuid"], "outcome": "overridden", "outcomeTimestamp": ago(NOW)}
    for wrong in with_each_part_replaced({"feedback": [item | {"overrideReason": {"userComment": ALL}}]}):
        site.hook(wrong, f"{REVIEW}/feedback")
    return about(card)["trajectory"]


def let_the_fhir_server_fail(site):
    outcome = {"resourceType": "OperationOutcome", "issue": [{"severity": "error", "diagnostics": ALL}]}
    elsewhere = site.ehr.fhir.url.replace("/fhir", f"/other/{PATIENT_ID}?name={NAME}")
    for failure in (
        Answer(500, outcome),
        Answer(403, ALL, {"WWW-Authenticate": f'Bearer error_description="{ALL}"'}),
        Answer(200, f"<html>{ALL}</html>", {"Content-Type": f"text/{NAME}"}),
        Answer(200, ALL, {"Content-Encoding": "gzip", f"Broken {NAME}": PATIENT_ID}),
        Answer(302, "", {"Location": elsewhere}),
        Answer(200, searchset(outcome, {"resourceType": NAME, "id": PATIENT_ID}, next=elsewhere)),
        Answer(hang_up=True),
    ):
        failing = [failure]
        site.ehr.fhir.on(".", lambda request, failing=failing: next(iter(failing), None))
        assert site.hook(site.request(prefetch={})).status_code == 412
        site.hook(site.request(prefetch={"patient": CHART[0], "labs": None}))
        failing.clear()


def call_the_api(site):
    text = f"I am {ALL}, and have chest pain."
    assert site.api("assessments", bundle(*CHART)).status_code == 200
    assert site.api("assessments", bundle(*CHART, patient(id=f"{PATIENT_ID}2"))).status_code == 400
    assert site.api("assessments", bundle(*CHART[1:])).status_code == 400
    assert site.api("messages", {"text": text, "chart": bundle(*CHART)}).status_code == 200
    complaint = {"text": text, "age": 60, "sex": "female", "answers": {}, "chart": None}
    for wrong in with_each_part_replaced(complaint):
        site.api("differentials", wrong)
    for query in (
        f"at={NAME}",
        f"fhir_server={NAME}",
        f"fhir_server={site.ehr.fhir.url}/{PATIENT_ID}?{TOKEN}",
    ):
        assert site.api(f"assessments?{query}", bundle(*CHART)).status_code == 400
    assert site.api(f"trajectories/{PATIENT_ID}").status_code == site.api(f"jobs/{NAME}").status_code == 404


def launch(site):
    """Launches that fail, and then one that does not. Returns a way to send its forms."""
    http, ehr = site.http, site.ehr

    def callback(**grant):
        named = {"name": NAME, "fhirUser": f"Practitioner/{NAME}"} | grant.pop("claims", {})
        usual = {"access_token": TOKEN, "patient": PATIENT_ID, "appContext": NAME}
        return ehr.begin(http, datetime.now(UTC), lambda claims: claims | named, **usual | grant)

    assert http.get(f"{callback()}&error={TOKEN}&error_description={NAME}").is_error
    for grant in ({"expires_in": NAME}, {"id_token": TOKEN}, {"claims": {"fhirUser": SUBJECT["reference"]}}):
        assert http.get(callback(**grant)).is_error
    refused, ehr.smart.status = callback(error=NAME.lower(), error_description=ALL), 400
    assert http.get(refused).is_error
    ehr.smart.status = 200
    page = http.get(callback().replace("c0de", TOKEN), follow_redirects=True)
    assert NAME in page.text
    form = {"csrf_token": re.search(r'name="csrf_token" value="(\w+)"', page.text)[1]}
    assert http.get(f"{page.url}runs/{PATIENT_ID}").status_code == 404
    return lambda path, **fields: http.post(f"{page.url}{path}", data=form | fields)


def let_jobs_fail(site, send, llm):
    """The endpoint quotes the prompt in its errors, and the model puts the chart's words everywhere."""
    jobs = []
    for script in (
        [raw(400, {"error": {"message": ALL, "code": NAME, "type": NAME, "param": NAME}})],
        [raw(200, ALL)],
        [call(NAME, **{NAME: ALL}), call("run_sql", sql=f"SELECT {NAME} FROM {PATIENT_ID}"), ALL],
    ):
        llm.script(*script)
        jobs.append(send("ask", question=f"Is {ALL} ill?", once=len(jobs)).headers["Location"].split("/")[-1])
        site.errors.append(json.dumps(site.ended(jobs[-1])))
    return jobs


def let_the_database_fail(site, send, file):
    """A job's input is damaged, so that the job crashes. Then no run can be written."""
    damage = "UPDATE jobs SET body = substr(body, 1, length(body) - 1) WHERE id = new.id"
    refuse = "SELECT raise(FAIL, 'full')"
    with closing(sqlite3.connect(file, timeout=60, isolation_level=None)) as database:
        database.execute(f"CREATE TRIGGER damage AFTER INSERT ON jobs BEGIN {damage}; END")
        crashed = site.ended(send("ask", question=ALL).headers["Location"].split("/")[-1])
        assert crashed["state"] == "failed"
        site.errors.append(json.dumps(crashed))
        database.execute(f"CREATE TRIGGER full BEFORE INSERT ON run_contents BEGIN {refuse}; END")
        assert site.hook(site.request()).status_code == 503
        assert send("message", text=f"I am {ALL}.").status_code == 503
        database.execute("DROP TRIGGER full")


@contextmanager
def monitored(broker):
    """Every command that Redis is given within the block."""
    commands = []
    with redis.Redis.from_url(broker.url, socket_timeout=None) as client, client.monitor() as monitor:

        def watch():
            while "the-end" not in (command := monitor.next_command()["command"]):
                commands.append(command)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield commands
        finally:
            broker.echo("the-end")
            watcher.join()


def test_the_search_finds_them_however_they_are_written():
    plain = f"... {ALL.upper()} ...".encode()
    for data in (
        plain,
        plain.decode().encode("utf-16"),
        b"x" + base64.b64encode(plain),
        zlib.compress(plain),
    ):
        assert found(b"\xff" + data + b"\xff") == list(PLANTED)


def test_none_is_left_in_logs_metrics_errors_addresses_the_broker_or_the_databases_files(
    tmp_path, broker, llm
):
    data, port, instance = tmp_path / "data", free_port(), str(uuid.uuid4())
    with ExitStack() as stack:
        commands = stack.enter_context(monitored(broker))
        ehr = stack.enter_context(hospital(tmp_path, "general", *CHART))
        env = ehr.variables | environment(
            public_url=f"http://127.0.0.1:{port}",
            broker_url=broker.url,
            ehr=[ehr.entry()],
            llm=llm.settings(),
            jobs={"max_attempts": 1},
            metrics_token="m" * 32,
        )
        site = Site(
            stack.enter_context(serving(tmp_path / "serve.log", env, "--workers", "1", port=port)), ehr
        )
        stack.enter_context(working(tmp_path / "worker.log", env, "--queue", "agents"))
        llm.script(raw(400, {"error": {"message": ALL}}))

        site.hook(site.request(hookInstance=instance))
        run = send_hooks(site)
        let_the_fhir_server_fail(site)
        call_the_api(site)
        send = launch(site)
        jobs = let_jobs_fail(site, send, llm)
        let_the_database_fail(site, send, data / "chartside.db")

        metrics = site.http.get("/metrics", headers={"Authorization": f"Bearer {'m' * 32}"}).content
        files = b"".join(path.read_bytes() for path in data.rglob("*") if path.is_file())
        assert found(site.api(f"trajectories/{run}").content, [NAME, PATIENT_ID]) == [NAME, PATIENT_ID]
        assert found(json.dumps([vars(request) for request in ehr.fhir.requests]).encode(), [TOKEN])

    # Beside each place stands something that belongs there, which shows that the place was really searched.
    places = {
        "the server's log": ((tmp_path / "serve.log").read_bytes(), instance),
        "the worker's log": ((tmp_path / "worker.log").read_bytes(), jobs[0]),
        "metrics": (metrics, "general"),
        "errors": ("\n".join(site.errors).encode(), "OperationOutcome"),
        "addresses": ("\n".join(site.addresses).encode(), jobs[0]),
        "the broker": ("\n".join(commands).encode(), f'[["{jobs[0]}"]'),
        "the data directory": (files, run),
    }
    held = {place: found(content, [*PLANTED, own]) for place, (content, own) in places.items()}
    leaky = [content for content, _ in places.values() if found(content)]
    lines = [line[-300:] for content in leaky for line in content.splitlines() if found(line)]
    assert held == {place: [own] for place, (_, own) in places.items()}, lines[:10]
