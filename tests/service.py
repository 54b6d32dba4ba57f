"""A service in this process, with a clock that tests can move, and the requests that an EHR sends it."""

import json
import shutil
import sys
import time
import uuid
from contextlib import closing
from datetime import timedelta
from functools import cache, partial
from importlib.metadata import entry_points
from pathlib import Path

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from flask import Flask
from flask.templating import Environment
from jinja2 import BytecodeCache
from werkzeug.routing import Rule

from agents.pipelines import workflows
from cds_service.app import create_app
from cds_service.hooks.cards import EXTENSION
from cds_service.hooks.conformance import response_problems
from cds_service.jobs.runner import Runner
from cds_service.runtime import Runtime
from cds_service.settings import QUEUES, Settings
from cds_service.store import migrate
from cds_service.store.database import Database, private_folder
from fhir_adapter.concepts import MEANINGS
from fhir_adapter.sections import SECTION_OF_TYPE, SECTIONS
from tests.builders import NOW, bundle, patient

REVIEW = "/cds-services/patient-review"
PUBLIC_URL = "https://cds.example.org"


def hook(*resources, user="Practitioner/u1", prefetch=None, **fields):
    """A patient-view request with every key prefetched. In `prefetch`, ... removes a key."""
    sections = dict.fromkeys(SECTIONS) | {"patient": patient()}
    for resource in resources:
        section = SECTION_OF_TYPE.get(resource["resourceType"]) or _section_of_observation(resource)
        if section == "patient":
            sections[section] = resource
        else:
            sections[section] = sections[section] or bundle(type="searchset", entry=[])
            sections[section]["entry"].append({"resource": resource})
    return {
        "hook": "patient-view",
        "hookInstance": str(uuid.uuid4()),
        "context": {"userId": user, "patientId": sections["patient"]["id"]},
        "prefetch": {key: value for key, value in (sections | (prefetch or {})).items() if value is not ...},
    } | fields


def _section_of_observation(resource):
    parts = (resource, *resource.get("component", ()))
    codes = [(c["system"], c["code"]) for part in parts for c in part.get("code", {}).get("coding", ())]
    return next((MEANINGS[code].concept.section for code in codes if code in MEANINGS), "labs")


def about(card):
    return card["extension"][EXTENSION]


def ids(cards):
    return [about(card)["id"] for card in cards]


def keys(cards):
    return [about(card).get("key") for card in cards]


def cause(response):
    assert response.json["resourceType"] == "OperationOutcome"
    return response.json["issue"][0]["diagnostics"]


class Client:
    """An EHR that signs its calls."""

    def __init__(self, folder, name="general", issuer="https://ehr.example.org", tenant=None):
        self.name, self.issuer, self.tenant = name, issuer, tenant
        self.key = ec.generate_private_key(ec.SECP384R1())
        self.jwks_file = folder / f"{name}.jwks"
        self.jwks_file.write_text(json.dumps({"keys": [public_jwk(self.key, "key-1")]}))

    def entry(self, **more):
        return {
            "name": self.name,
            "issuer": self.issuer,
            "tenant": self.tenant,
            "jwks_file": self.jwks_file,
        } | more

    def headers(self, path=REVIEW, now=None, key=None, algorithm="ES384", header=None, **claims):
        issued = int(now.timestamp() if now else time.time())
        usual = {"iss": self.issuer, "aud": PUBLIC_URL + path, "iat": issued, "exp": issued + 300}
        whole = usual | {"jti": str(uuid.uuid4()), "tenant": self.tenant} | claims
        token = jwt.PyJWS().encode(
            json.dumps({name: value for name, value in whole.items() if value is not None}).encode(),
            None if algorithm == "none" else key or self.key,
            algorithm,
            {"kid": "key-1"} if header is None else header,
        )
        return {"Authorization": f"Bearer {token}"}


def public_jwk(private_key, key_id):
    kind = "ES384" if isinstance(private_key, ec.EllipticCurvePrivateKey) else "RS384"
    return jwt.get_algorithm_by_name(kind).to_jwk(private_key.public_key(), as_dict=True) | {"kid": key_id}


class Service:
    def __init__(self, runtime):
        self.runtime, self.store, self.now = runtime, runtime.store, NOW
        runtime.now = lambda: self.now
        self.http = create_app(runtime).test_client()

    def wait(self, **span):
        self.now += timedelta(**span)

    def work(self):
        """Run the jobs that are due, with none of the web process's state."""
        runner = Runner(self.runtime.settings, self.store, lambda: self.now)
        for job_id in self.store.jobs.due(QUEUES, self.now, 99):
            runner.run(job_id)

    def post(self, body, path=REVIEW, client=None):
        return self.http.post(path, json=body, headers=client.headers(path, self.now) if client else None)

    def cards(self, body, path=REVIEW, client=None):
        """The cards of a hook that must succeed, and must conform."""
        response = self.post(body, path, client)
        assert response.status_code == 200, response.text
        assert response_problems(response.json) == []
        return response.json["cards"]

    def answer(self, card, outcome="overridden", client=None, **fields):
        item = {"card": card["uuid"], "outcome": outcome, "outcomeTimestamp": self.now.isoformat()} | fields
        return self.post({"feedback": [item]}, f"{REVIEW}/feedback", client)


class _LazyRule(Rule):
    """Compiling a way to build every route's URL is most of an application's start, and a test builds few."""

    def _compile_builder(self, append_unknown=True):
        builder = cache(lambda: Rule._compile_builder(self, append_unknown))
        return lambda rule, /, **values: builder()(rule, **values)


class _CompiledTemplates(BytecodeCache):
    def __init__(self):
        self._code = {}

    def load_bytecode(self, bucket):
        bucket.code = self._code.get((bucket.key, bucket.checksum))

    def dump_bytecode(self, bucket):
        self._code[bucket.key, bucket.checksum] = bucket.code


@pytest.fixture(scope="session", autouse=True)
def _quick_applications():
    """Tests make hundreds, which need not each compile routes and templates, and search every package."""
    found = cache(lambda group, _path: entry_points(group=group))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workflows, "entry_points", lambda group: found(group, tuple(sys.path)))
        patch.setattr(Flask, "url_rule_class", _LazyRule)
        patch.setattr(Flask, "jinja_environment", partial(Environment, bytecode_cache=_CompiledTemplates()))
        yield


@pytest.fixture(scope="session")
def _migrated(tmp_path_factory):
    """An empty SQLite database, which is quicker to copy than to migrate."""
    settings = Settings(data_dir=tmp_path_factory.mktemp("migrated"), database_url=None)
    with closing(Database(settings)) as database:
        migrate.upgrade(database)
    return Path(database.name)


@pytest.fixture
def start_service(_migrated):
    """start_service(**settings). With `ehr` entries it authenticates; otherwise it is `--no-auth`."""
    runtimes = []

    def start(no_auth=None, **values):
        settings = Settings(**{"public_url": PUBLIC_URL} | values if "ehr" in values else values)
        if settings.database_url is None and not settings.data_dir.exists():
            shutil.copy(_migrated, private_folder(settings.data_dir))
        if "ehr" in values:
            runtimes.append(Runtime.authenticated(settings))
        else:
            runtimes.append(Runtime.open_to_all(settings, **no_auth or {}))
        return Service(runtimes[-1])

    yield start
    for runtime in runtimes:
        runtime.close()


@pytest.fixture
def service(start_service):
    return start_service()


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.server)])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'record.db'}"
    return request.getfixturevalue("postgres_url")
