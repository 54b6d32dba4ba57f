"""Targets that call a Chartside in this process, as a trusted client whose requests have gone wrong."""

import html
import json
import os
import re
import threading
import uuid
from contextlib import ExitStack, closing, contextmanager
from unittest.mock import patch
from urllib.parse import quote

import jwt

from cds_service.hooks.conformance import response_problems
from cds_service.hooks.services import SERVICES
from cds_service.runtime import Runtime
from cds_service.settings import Settings
from cds_service.store import migrate
from cds_service.store.database import Database
from tests.builders import NOW, bundle, patient
from tests.fuzzing import seeds
from tests.hospital import hospital
from tests.launches import launched
from tests.servers.scripted_fhir import Answer
from tests.servers.scripted_llm import ScriptedLlm
from tests.service import PUBLIC_URL, REVIEW, Service, about, cause, hook
from tests.workups import KIDNEY

_FORM = "application/x-www-form-urlencoded"


class Routes:
    TARGETS = ("hooks", "fetched", "tokens", "feedback", "api", "launches", "pages", "forms")

    def __init__(self, service, ehr, llm):
        self.service, self.ehr, self.llm, self.http = service, ehr, llm, service.http
        self.app = launched(service, ehr.fhir.url)
        self._damage = None
        ehr.fhir.on(r"^(?!.*well-known)", self._answer)
        llm.script(json.dumps(seeds.ANSWER))
        self.card = service.cards(hook(patient(), *KIDNEY, fhirServer=ehr.fhir.url), client=ehr.client)[0]
        self.run = about(self.card)["trajectory"]
        self.question = self.app.post("/ask", question="Why?").location
        service.work()

    def hooks(self, random):
        """Each of the four hooks, and then the app's pages for what it found."""
        name = random.choice(sorted(SERVICES))
        request = self._request(SERVICES[name].hook, seeds.chart(random))
        if random.random() < 0.3:  # the envelope is small, and would seldom be hit
            prefetch = request.pop("prefetch")
            request = random.json(request) | {"prefetch": prefetch}
            return self._hook(random, name, json.dumps(request))
        return self._hook(random, name, random.body(request))

    def fetched(self, random):
        """Nothing is prefetched, and the FHIR server damages its answers about one type of resource."""
        kind = random.choice(seeds.EVERYTHING)["resourceType"]
        self._damage = kind, type(random)(random.random(), random.longest)
        self._damage[1].changes = random.changes
        try:
            request = self._request("patient-view", ()) | {"prefetch": {}}
            return self._hook(random, "patient-review", json.dumps(request))
        finally:
            self._damage = None

    def tokens(self, random):
        """A client's JWT, rightly signed unless it is the text that is damaged."""
        client, issued = self.ehr.client, int(NOW.timestamp())
        claims = {"iss": client.issuer, "aud": [f"{PUBLIC_URL}/cds-services"], "jti": str(uuid.uuid4())}
        claims |= {"iat": issued, "nbf": issued, "exp": issued + 300, "tenant": "t"}
        parts = {"header": {"alg": "ES384", "typ": "JWT", "kid": "key-1"}, "claims": claims}
        parts = parts if (in_text := random.random() < 0.2) else random.json(parts)
        encode = jwt.utils.base64url_encode
        signed = b".".join(encode(json.dumps(parts.get(name)).encode()) for name in ("header", "claims"))
        token = signed + b"." + encode(jwt.get_algorithm_by_name("ES384").sign(signed, client.key))
        header = re.sub("[\r\n]", "", (random.binary(token) if in_text else token).decode("latin-1"))
        return _answered(self.http.get("/cds-services", headers={"Authorization": f"Bearer {header}"}))

    def feedback(self, random):
        reason = {"reason": {"system": "s", "code": "known"}, "userComment": "Seen it."}
        item = {"card": self.card["uuid"], "outcome": "overridden", "outcomeTimestamp": NOW.isoformat()}
        accepted = item | {"outcome": "accepted", "acceptedSuggestions": [{"id": "s1"}]}
        body = random.body({"feedback": [item | {"overrideReason": reason}, accepted]})
        outcome = _answered(self._signed(f"{REVIEW}/feedback", body))
        self._read_back(self.run)
        return outcome

    def api(self, random):
        chart, kind = bundle(*seeds.EVERYTHING), random.randrange(5)
        if kind == 0:
            path = random.choice((f"jobs/{self.question.rpartition('/')[2]}", f"trajectories/{self.run}"))
            path = path if random.random() < 0.7 else f"trajectories/{self.run}/images/radiograph"
            return _answered(self.http.get(f"/api/v1/{_in_url(random.text(path))}", headers=self.ehr.api))
        if kind == 1:
            query = {"at": random.choice((NOW.isoformat(), "latest")), "fhir_server": self.ehr.fhir.url}
            path, body = (
                f"assessments?{_encoded(random.json(query | {'_format': 'fhir'}))}",
                json.dumps(chart),
            )
        elif kind == 2:
            path, body = f"assessments?_format={random.choice(('json', 'fhir'))}", random.body(chart)
        else:
            path, given = "messages", {"text": random.choice(seeds.MESSAGES)}
            if kind == 3:
                path, given = (
                    "differentials",
                    {"text": random.choice(seeds.COMPLAINTS), "age": 67, "rounds": 1},
                )
                given |= {"sex": "male", "voice": "plain", "answers": {"fever": True}}
            body = random.body(given | {"chart": chart} if random.random() < 0.5 else given)
        return _answered(self.http.post(f"/api/v1/{path}", data=body, headers=self.ehr.api))

    def launches(self, random):
        """The launch's query, the callback's, the id token's claims or the token response."""
        browser, smart, kind = self.http.application.test_client(), self.ehr.smart, random.randrange(4)
        if kind == 0:
            query = _encoded(random.json({"iss": self.ehr.fhir.url, "launch": "xyz"}))
            return _answered(browser.get(f"/smart/launch?{query}"))
        claims = random.json if kind == 1 else dict
        callback = self.ehr.begin(browser, NOW, claims, encounter="stay", appContext=f"{self.run}/0")
        if kind == 2:
            smart.grant = random.json(smart.grant)
        elif kind == 3:
            callback = "/smart/callback?" + _in_url(random.text(callback.partition("?")[2]), "=&")
        return _answered(browser.get(callback, follow_redirects=True))

    def pages(self, random):
        run = f"/runs/{self.run}"
        known = [f"{run}/{page}" for page in ("findings/0", "findings/0/images/0", "steps/1", "sources/1")]
        known += [f"{run}?waiting={self.run}", self.question.removeprefix(self.app.root)]
        if random.random() < 0.15:
            return _answered(self.http.get(f"/app/{_in_url(random.text(self.app.root[5:]))}/"))
        return _answered(self.app.get("/" + _in_url(random.text(random.choice(known)[1:]), "/?=")))

    def forms(self, random):
        verdict = {"outcome": "disagreed", "reason": "known", "comment": "No.", "next": f"{self.app.root}/"}
        path, form = random.choice(
            [
                ("/differential", {"text": random.choice(seeds.COMPLAINTS)}),
                ("/message", {"text": random.choice(seeds.MESSAGES)}),
                ("/ask", {"question": "Why is her potassium 6.8?", "workflow": "general", "once": "1"}),
                (f"/runs/{self.run}/findings/0/verdict", verdict),
            ]
        )
        body = _encoded(random.json(form) | {"csrf_token": self.app.csrf_token})
        response = self.http.post(self.app.url(path), data=body, content_type=_FORM)
        if response.location:
            self.service.work()
            _answered(self.http.get(response.location))
        return _answered(response)

    def _request(self, name, resources):
        authorization = {"access_token": "token", "token_type": "Bearer", "expires_in": 300}
        request = hook(*resources, hook=name, fhirServer=self.ehr.fhir.url, fhirAuthorization=authorization)
        if name.startswith("order"):
            request["context"] |= {
                "draftOrders": bundle(*seeds.DRAFTS),
                "selections": ["MedicationRequest/d1"],
            }
        stays = [own["id"] for own in resources if own.get("status") == "in-progress"]
        request["context"] |= {"encounterId": stays[0]} if stays else {}
        return request

    def _signed(self, path, body):
        return self.http.post(path, data=body, headers=self.ehr.client.headers(path, NOW))

    def _hook(self, random, name, body):
        response = self._signed(f"/cds-services/{name}", body)
        if response.status_code == 200:
            assert response_problems(response.json) == []
            for card in response.json["cards"][:1] if random.random() < 0.3 else ():
                self._read_back(run := about(card)["trajectory"])
                links = re.findall(r'href="(/app/[^"]+/runs/[^"]+)"', self.app.get(f"/runs/{run}").text)
                for link in random.sample(links, min(len(links), 3)):
                    _answered(self.app.get(html.unescape(link)))
        return _answered(response)

    def _read_back(self, run):
        for form in ("json", "fhir"):
            response = self.http.get(f"/api/v1/trajectories/{run}?_format={form}", headers=self.ehr.api)
            assert response.status_code == 200, response.text

    def _answer(self, request):
        if self._damage is None or not request.path.startswith(self._damage[0]):
            return None
        usual = self.ehr.fhir.usual_answer(request)
        return Answer(body=self._damage[1].body(usual.body)) if isinstance(usual.body, dict) else usual


@contextmanager
def routes(folder, database_url=None):
    with ExitStack() as stack:
        ehr = stack.enter_context(hospital(folder, "general", *seeds.EVERYTHING))
        llm = stack.enter_context(ScriptedLlm())
        threading.Thread(target=llm.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(llm.shutdown)
        stack.enter_context(patch.dict(os.environ, ehr.variables))
        settings = Settings(
            data_dir=folder / "data",
            database_url=database_url,
            public_url=PUBLIC_URL,
            ehr=[ehr.entry()],
            llm=llm.settings(daily_tokens=10**12),
            rate_limits=dict.fromkeys(("hooks_per_second", "api_per_second", "app_per_second"), 10**6),
            imaging={"download": False},
            knowledge={"download": False},
        )
        with closing(Database(settings)) as database:
            migrate.upgrade(database)
        yield Routes(Service(stack.enter_context(closing(Runtime.authenticated(settings)))), ehr, llm)


def _answered(response):
    """A refusal says why. The one 5xx that is no fault of ours is 502, for an EHR that answered nonsense."""
    assert response.status_code < 500 or response.status_code == 502, response.text[:300]
    assert response.status_code != 429, "The rate limit keeps inputs from the parsers."
    if response.status_code >= 400 and response.mimetype != "text/html":
        assert cause(response)
    return str(response.status_code)


def _in_url(text, safe="/"):
    return quote(text, safe, errors="surrogatepass")


def _encoded(form):
    return "&".join(f"{name}={_in_url(str(value))}" for name, value in form.items())
