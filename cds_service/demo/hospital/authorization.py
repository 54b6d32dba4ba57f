"""A SMART App Launch 2.2 authorisation server for one public client. Its user is always signed in."""

import base64
import hashlib
import hmac
import re
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import urlencode

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from cds_service.demo.ehr import CLIENT_ID
from cds_service.demo.hospital.tickets import Tickets

_KEY_ID = "sample-ehr"
_CHALLENGE = re.compile(r"[A-Za-z0-9_-]{43}")
_READ_SCOPE = re.compile(r"patient/(\*|[A-Za-z]+)\.(read|rs)")
_OTHER_SCOPES = ("openid", "fhirUser", "launch", "launch/patient")


class Context(NamedTuple):
    """What is on the user's screen at a launch."""

    user: str
    patient_id: str
    encounter_id: str | None = None
    app_context: str | None = None
    has_banner: bool = False
    """Whether the EHR shows the patient's name beside the app."""


class Asked(NamedTuple):
    """An authorisation request that was found in order."""

    state: str
    scopes: tuple[str, ...]
    challenge: str
    nonce: str | None


class Access(NamedTuple):
    patient_id: str
    scopes: tuple[str, ...]

    def covers(self, kind: str) -> bool:
        return any(match[1] in ("*", kind) for match in map(_READ_SCOPE.fullmatch, self.scopes) if match)


class Unregistered(Exception):
    """The client or its redirect URI is not known, so the browser must not be sent there."""


class OAuthError(Exception):
    def __init__(self, code: str, description: str) -> None:
        super().__init__(description)
        self.fields = {"error": code, "error_description": description}


class Authority:
    def __init__(self, url: str, redirect_uri: str, now: Callable[[], datetime]) -> None:
        self.fhir_url, self.redirect_uri = f"{url}/fhir", redirect_uri
        self._issuer, self._now = f"{url}/auth", now
        self._key = rsa.generate_private_key(65537, 2048)
        self.launches = Tickets[Context](timedelta(minutes=5), now)
        self.waiting = Tickets[Asked](timedelta(minutes=10), now)
        """Standalone launches whose user is choosing a patient."""
        self.tokens = Tickets[Access](timedelta(hours=1), now)
        self._codes = Tickets[tuple[Asked, Context]](timedelta(minutes=1), now)

    def configuration(self) -> dict[str, Any]:
        return {
            "issuer": self._issuer,
            "jwks_uri": f"{self._issuer}/jwks",
            "authorization_endpoint": f"{self._issuer}/authorize",
            "token_endpoint": f"{self._issuer}/token",
            "grant_types_supported": ["authorization_code"],
            "response_types_supported": ["code"],
            "code_challenge_methods_supported": ["S256"],
            "scopes_supported": [*_OTHER_SCOPES, "patient/*.read", "patient/*.rs"],
            "capabilities": [
                *("launch-ehr", "launch-standalone", "client-public", "sso-openid-connect"),
                *("context-banner", "context-ehr-patient", "context-ehr-encounter"),
                *("context-standalone-patient", "permission-patient", "permission-v1", "permission-v2"),
            ],
        }

    def key_set(self) -> dict[str, Any]:
        public = jwt.get_algorithm_by_name("RS256").to_jwk(self._key.public_key(), as_dict=True)
        return {"keys": [public | {"kid": _KEY_ID, "alg": "RS256"}]}

    def read_request(self, query: Mapping[str, str]) -> tuple[Asked, Context | None]:
        """A standalone launch has no context yet. Raises Unregistered and OAuthError."""
        if (query.get("client_id"), query.get("redirect_uri")) != (CLIENT_ID, self.redirect_uri):
            raise Unregistered
        if query.get("response_type") != "code":
            raise OAuthError("unsupported_response_type", "response_type must be code.")
        if query.get("aud", "").rstrip("/") != self.fhir_url:
            raise OAuthError("invalid_request", "aud must be this EHR's FHIR server.")
        challenge = query.get("code_challenge", "")
        if query.get("code_challenge_method") != "S256" or not _CHALLENGE.fullmatch(challenge):
            raise OAuthError("invalid_request", "PKCE with S256 is required.")
        if not (state := query.get("state")):
            raise OAuthError("invalid_request", "state is required.")
        scopes = [s for s in query.get("scope", "").split() if s in _OTHER_SCOPES or _READ_SCOPE.fullmatch(s)]
        if ("launch" if "launch" in query else "launch/patient") not in scopes:
            raise OAuthError("invalid_scope", "Ask for launch or, with no launch handle, launch/patient.")
        context = self.launches.spend(query.get("launch", ""))
        if "launch" in query and context is None:
            raise OAuthError("invalid_request", "The launch has expired or was used before.")
        return Asked(state, tuple(scopes), challenge, query.get("nonce")), context

    def approve(self, asked: Asked, context: Context) -> str:
        """Where to send the browser."""
        return self._back({"code": self._codes.issue((asked, context))}, asked.state)

    def refuse(self, error: OAuthError, state: str | None) -> str:
        return self._back(error.fields, state)

    def exchange(self, form: Mapping[str, str]) -> dict[str, Any]:
        """The token response for a code. Any attempt spends the code. Raises OAuthError."""
        if form.get("grant_type") != "authorization_code":
            raise OAuthError("unsupported_grant_type", "grant_type must be authorization_code.")
        if form.get("client_id") != CLIENT_ID:
            raise OAuthError("invalid_client", "The client is not registered.")
        if (granted := self._codes.spend(form.get("code", ""))) is None:
            raise OAuthError("invalid_grant", "The code has expired or was used before.")
        asked, context = granted
        if form.get("redirect_uri") != self.redirect_uri:
            raise OAuthError("invalid_grant", "The code was issued for another redirect_uri.")
        digest = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
        if not hmac.compare_digest(base64.urlsafe_b64encode(digest).decode().rstrip("="), asked.challenge):
            raise OAuthError("invalid_grant", "The code_verifier does not match.")
        response = self.access(Access(context.patient_id, asked.scopes)) | {
            "patient": context.patient_id,
            "encounter": context.encounter_id,
            "need_patient_banner": not context.has_banner,
            "appContext": context.app_context,
            "id_token": self._id_token(asked, context.user) if "openid" in asked.scopes else None,
        }
        return {name: value for name, value in response.items() if value is not None}

    def access(self, access: Access) -> dict[str, Any]:
        """The fields that a token response and a hook's `fhirAuthorization` share."""
        return {
            "access_token": self.tokens.issue(access),
            "token_type": "Bearer",
            "expires_in": int(self.tokens.life.total_seconds()),
            "scope": " ".join(access.scopes),
        }

    def _id_token(self, asked: Asked, user: str) -> str:
        issued = int(self._now().timestamp())
        claims = {"iss": self._issuer, "sub": user, "aud": CLIENT_ID, "iat": issued, "exp": issued + 300}
        if asked.nonce:
            claims["nonce"] = asked.nonce
        if "fhirUser" in asked.scopes:
            claims["fhirUser"] = f"{self.fhir_url}/{user}"
        return jwt.encode(claims, self._key, "RS256", {"kid": _KEY_ID})

    def _back(self, fields: dict[str, str], state: str | None) -> str:
        return f"{self.redirect_uri}?{urlencode(fields | ({'state': state} if state else {}))}"
