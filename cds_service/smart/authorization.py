"""The authorisation code flow with PKCE: where to send the browser, and what its return is worth."""

import re
import secrets
from datetime import datetime, timedelta
from typing import Self
from urllib.parse import urlencode

import msgspec
from msgspec import Struct

from agents.pipelines.catalogue import pipeline
from cds_service.smart import stops
from cds_service.smart.clients import Client, url_digest
from cds_service.smart.discovery import Configuration, call, decode
from cds_service.smart.identity import clinician
from cds_service.store.launches import Launch
from fhir_adapter.ehr import scopes

SIGN_IN_TIME = timedelta(minutes=10)

_PIPELINES = ("review", "ask", "differential", "message")
_ID = re.compile(r"(?!\.+$)[^\s/?#\\\x00-\x1f\x7f]{1,512}")
_TOKEN = re.compile(r"[!-~]+")
_OAUTH_ERROR = re.compile(
    "invalid_(request|client|grant|scope)|unauthorized_client|unsupported_(grant|response)_type|access_denied"
    "|server_error|temporarily_unavailable|(login|consent|interaction)_required"
)


class Attempt(Struct, frozen=True, array_like=True):
    """A sign-in under way. It waits, encrypted, in a cookie, so that a stranger's launch writes nothing."""

    fhir_server: str
    redirect_uri: str
    verifier: str
    nonce: str
    expires_at: datetime

    @classmethod
    def begin(cls, fhir_server: str, redirect_uri: str, now: datetime) -> Self:
        return cls(
            fhir_server,
            redirect_uri,
            secrets.token_urlsafe(48),
            secrets.token_urlsafe(16),
            now + SIGN_IN_TIME,
        )


class _Grant(Struct):
    access_token: str
    token_type: str = "Bearer"
    expires_in: float | None = None
    id_token: str | None = None
    patient: str | int | None = None
    encounter: str | int | None = None
    need_patient_banner: bool | None = None
    app_context: object = msgspec.field(default=None, name="appContext")


class _Failure(Struct):
    error: str = ""


def authorization_url(
    client: Client, found: Configuration, attempt: Attempt, state: str, launch: str | None
) -> str:
    """Without the EHR's `launch` handle it is a standalone launch, in which the EHR asks for a patient."""
    query = {
        "response_type": "code",
        "client_id": client.id,
        "redirect_uri": attempt.redirect_uri,
        "scope": " ".join(("launch" if launch else "launch/patient", *wanted_scopes(client, found))),
        "state": state,
        "nonce": attempt.nonce,
        "aud": attempt.fhir_server,
        "code_challenge": url_digest(attempt.verifier),
        "code_challenge_method": "S256",
    } | ({"launch": launch} if launch else {})
    url = found.authorization_endpoint
    return f"{url}{'&' if '?' in url else '?'}{urlencode(query)}"


def wanted_scopes(client: Client, found: Configuration) -> list[str]:
    options = client.tenant.options
    needed = sorted({s for name in _PIPELINES for s in scopes(pipeline(name).needs, options.unsupported)})
    if {"permission-v1", "permission-v2"} & set(found.capabilities or ()) == {"permission-v2"}:
        needed = [scope.replace(".read", ".rs") for scope in needed]
    return list(dict.fromkeys(("openid", "fhirUser", *(options.smart_scopes or needed))))


def redeem(
    code: str, client: Client, found: Configuration, attempt: Attempt, now: datetime
) -> tuple[Launch, str | None]:
    """The launch that a code stands for, and its `appContext`. No refresh token is kept. Raises Stop."""
    grant = _grant(code, client, found, attempt, now)
    user = clinician(grant.id_token, client, attempt.fhir_server, found, attempt.nonce, now)
    if (patient_id := _id(grant.patient, "Patient")) is None:
        raise stops.no_patient()
    seconds = client.tenant.options.smart_minutes * 60
    if grant.expires_in is not None and grant.expires_in < seconds:
        seconds = max(grant.expires_in, 0)
    launch = Launch(
        client.tenant.name,
        attempt.fhir_server,
        patient_id,
        user,
        grant.access_token,
        now + timedelta(seconds=seconds),
        _id(grant.encounter, "Encounter"),
        grant.need_patient_banner is not False,
    )
    return launch, grant.app_context if isinstance(grant.app_context, str) else None


def oauth_error(said: str) -> str:
    """A standard error code, for the log. Any other text may name a user or a patient."""
    return said if _OAUTH_ERROR.fullmatch(said) else "an error"


def _grant(code: str, client: Client, found: Configuration, attempt: Attempt, now: datetime) -> _Grant:
    form, basic = client.credentials(found.token_endpoint, now)
    form |= {
        "grant_type": "authorization_code",
        "code": code,
        "redirect_uri": attempt.redirect_uri,
        "code_verifier": attempt.verifier,
    }
    status, body = call("POST", found.token_endpoint, data=form, auth=basic)
    if status != 200:
        try:
            error = oauth_error(msgspec.json.decode(body, type=_Failure).error)
        except (ValueError, RecursionError):
            error = "an error"
        stop = stops.spent if error == "invalid_grant" else stops.ehr_failed
        raise stop(f"the token endpoint answered {status} with {error}")
    grant = decode(body, _Grant, found.token_endpoint)
    if grant.token_type.lower() != "bearer" or not _TOKEN.fullmatch(grant.access_token):
        raise stops.ehr_failed("the token response has no bearer token")
    return grant


def _id(given: str | int | None, resource_type: str) -> str | None:
    bare = "" if given is None else str(given).strip().removeprefix(f"{resource_type}/")
    return bare if _ID.fullmatch(bare) else None
