"""Playing the EHR: signing in, opening a sample patient's chart, and waiting for the slow lane."""

import json
import os
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import httpx
import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from agents.core.errors import BadSetting
from cds_service.demo.loading import complaint, resource_in
from cds_service.demo.messages import hook_request
from cds_service.demo.patients import Sample
from cds_service.demo.writer import COLLEAGUE
from cds_service.hooks.cards import EXTENSION
from cds_service.hooks.markdown import one_line

ISSUER = "urn:chartside:demo"
CLIENT_ID = "chartside"
"""The name under which the sample EHR knows the SMART app."""
API_KEY_VARIABLE = "DEMO_API_KEY"

_ALGORITHM = "ES384"
_PRIVATE_KEY = "private.jwk"
_JOB_SECONDS = 900


class NoAnswer(Exception):
    """The message says what the service did instead."""


def make_keys(folder: Path) -> Path:
    """Make a private key unless the folder has one. Returns its public key set's file. Raises BadSetting."""
    key_set = folder / "public" / "jwks.json"
    algorithm = jwt.get_algorithm_by_name(_ALGORITHM)
    try:
        key_set.parent.mkdir(parents=True, exist_ok=True)
        if not (path := folder / _PRIVATE_KEY).exists():
            new = algorithm.to_jwk(ec.generate_private_key(ec.SECP384R1()), as_dict=True)
            path.touch(mode=0o600)
            path.write_text(json.dumps(new | {"kid": str(uuid.uuid4()), "alg": _ALGORITHM}))
        key = read_key(folder)
        public = algorithm.to_jwk(key.key.public_key(), as_dict=True) | {"kid": key.key_id}
        key_set.write_text(json.dumps({"keys": [public]}))
    except OSError as error:
        raise BadSetting(f"Keys cannot be written in {folder}: {error.strerror}.") from None
    return key_set


def read_key(folder: Path) -> jwt.PyJWK:
    """Raises BadSetting."""
    try:
        key = jwt.PyJWK.from_json((folder / _PRIVATE_KEY).read_text())
    except (OSError, ValueError, AttributeError, jwt.PyJWTError):
        key = None
    if key is None or not isinstance(key.key, ec.EllipticCurvePrivateKey):
        raise BadSetting(f"{folder} has no {_PRIVATE_KEY} that `chartside demo keys` made.")
    return key


@dataclass(frozen=True)
class Ehr:
    """Its methods raise NoAnswer."""

    client: httpx.Client
    key: jwt.PyJWK | None = None
    fhir_server: str | None = None
    """Where the service is to fetch each chart. Without one, the chart is prefetched."""

    def open_chart(self, sample: Sample) -> dict[str, Any]:
        # As another user than `demo request`, because a critical card interrupts each user only once.
        now, server = datetime.now(UTC), self.fhir_server
        body = hook_request(sample, now, user=COLLEAGUE, prefetch=not server, fhir_server=server)
        started = time.monotonic()
        cards = self.call("POST", f"/cds-services/{sample.service}", body)["cards"]
        milliseconds = round((time.monotonic() - started) * 1000)
        patient = sample.record(now).resources[0]
        age = int((now.date() - date.fromisoformat(patient["birthDate"])).days / 365.25)
        (name,) = patient["name"]
        return {
            "name": sample.name,
            "patient": sample.patient_id,
            "who": f"{name['given'][0]} {name['family']}, {patient['gender']}, {age}",
            "story": sample.story,
            "service": sample.service,
            "hook": body["hook"],
            "milliseconds": milliseconds,
            "cards": cards,
        }

    def jobs_behind(self, answer: dict[str, Any]) -> list[str]:
        """The ids of the jobs that an answer's `pending` card stands for."""
        about = (card["extension"][EXTENSION] for card in answer["cards"])
        runs = [
            self.call("GET", f"/api/v1/trajectories/{a['trajectory']}") for a in about if a["id"] == "pending"
        ]
        return [job["id"] for run in runs for job in run["jobs"] if job["state"] == "pending"]

    def wait_for(self, job_id: str) -> dict[str, Any]:
        """The job once it has ended, with what its run found, whether or not that earns a card."""
        started = time.monotonic()
        while (job := self.call("GET", f"/api/v1/jobs/{job_id}"))["state"] in ("queued", "running"):
            if time.monotonic() - started > _JOB_SECONDS:
                raise NoAnswer(f"Job {job_id} is still {job['state']}. Is a worker running?")
            time.sleep(0.25)
        run = self.call("GET", f"/api/v1/trajectories/{job['trajectory']}") if "trajectory" in job else {}
        found = {name: run.get(name, []) for name in ("findings", "not_assessed", "images")}
        return {**job, "seconds": round(time.monotonic() - started, 1), **found}

    def call(self, method: str, path: str, body: object = None) -> Any:
        is_api = path.startswith("/api/")
        token = os.environ.get(API_KEY_VARIABLE, "").strip() if is_api else self._client_jwt(path)
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            response = self.client.request(method, path, json=body, headers=headers)
        except httpx.TransportError as error:
            raise NoAnswer(f"The service did not answer {path}: {type(error).__name__}.") from None
        said = f"The service answered {path} with {response.status_code}"
        if response.status_code == 401:
            trusted = f"Give --keys, and have an [[ehr]] trust their jwks.json under the issuer {ISSUER}."
            keyed = f"Set {API_KEY_VARIABLE} to the [[ehr]]'s API key."
            raise NoAnswer(f"{said}. {keyed if is_api else trusted} The service's log has the cause.")
        if not response.is_success:
            if (outcome := resource_in(response)).get("resourceType") == "OperationOutcome":
                raise NoAnswer(f"{said}: {complaint(outcome)}")
            raise NoAnswer(f"{said}: {one_line(response.text)[:400]}")
        try:
            return response.json()
        except ValueError:
            raise NoAnswer(f"{said}, but not with JSON. Is that Chartside?") from None

    def _client_jwt(self, path: str) -> str | None:
        if self.key is None:
            return None
        now, audience = int(time.time()), str(self.client.base_url).rstrip("/") + path
        claims = {"iss": ISSUER, "aud": audience, "iat": now, "exp": now + 300, "jti": str(uuid.uuid4())}
        return jwt.encode(claims, self.key.key, _ALGORITHM, {"kid": self.key.key_id})
