"""Who is calling: the CDS Hooks client JWT."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

import jwt
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey

from cds_service.hooks.key_sets import Jwk, KeySet, KeysUnavailable
from cds_service.settings import Ehr
from cds_service.tenants import Tenant

ALGORITHMS = ("ES256", "ES384", "ES512", "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "EdDSA")
SKEW = timedelta(minutes=5)
"""How far ahead the EHR's clock may be. Expiry gets no allowance."""
MAX_LIFETIME = timedelta(hours=24)

_PRIVATE_PARTS = ("d", "p", "q", "dp", "dq", "qi")

FirstUse = Callable[[str, str, datetime, datetime], bool]
"""(tenant, jti, expiry, now) to whether no process has seen this token before."""
Cause = Literal[
    "no-token",
    "not-a-jwt",
    "issuer",
    "tenant",
    "algorithm",
    "jku",
    "key",
    "key-set",
    "signature",
    "audience",
    "claims",
    "expired",
    "not-yet-valid",
    "lifetime",
    "replay",
]


class Token(NamedTuple):
    """A valid JWT, which may yet prove to be a replay."""

    tenant: Tenant
    id: str
    expiry: datetime


class Unauthenticated(Exception):
    """The caller learns nothing of this. The log does, and `doctor`."""

    def __init__(self, cause: Cause, detail: str, tenant: str = "", signed: bool = False) -> None:
        super().__init__(detail)
        self.cause = cause
        self.detail = detail
        self.tenant = tenant
        self.signed = signed
        """Whether the tenant's key did sign the token."""


class ClientAuthenticator:
    def __init__(self, tenants: Sequence[Tenant], public_url: str, first_use: FirstUse) -> None:
        self._clients = [(tenant, tenant.ehr, KeySet(tenant.ehr)) for tenant in tenants if tenant.ehr]
        self._public_url = public_url
        self._first_use = first_use

    def verify(self, authorization: str | None, path: str, now: datetime) -> Token:
        """The token in this Authorization header, still to be put to `use`. Raises Unauthenticated."""
        scheme, _, token = (authorization or "").strip().partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise Unauthenticated("no-token", "There is no 'Authorization: Bearer <JWT>' header.")
        try:
            header = jwt.get_unverified_header(token)
            claims = jwt.decode(token, options={"verify_signature": False})
        except (jwt.PyJWTError, ValueError, RecursionError):
            detail = "The bearer token is not a JWT. It must be the client's own, not the FHIR access token."
            raise Unauthenticated("not-a-jwt", detail) from None
        tenant, ehr, keys = self._client(claims)
        signed = False
        try:
            _verify_signature(token, header, ehr, keys)
            signed = True
            self._verify_audience(claims, ehr, path)
            expiry = _verify_times(claims, now)
            if not isinstance(token_id := claims.get("jti"), str) or not token_id:
                raise Unauthenticated("claims", "The JWT has no 'jti'.")
        except Unauthenticated as refused:
            refused.tenant, refused.signed = tenant.name, signed
            raise
        return Token(tenant, token_id, expiry)

    def use(self, token: Token, now: datetime) -> None:
        """Raises Unauthenticated if any process has used this token before."""
        if not self._first_use(token.tenant.name, token.id, token.expiry, now):
            detail = "The JWT's 'jti' has been used before. Each call needs a new one."
            raise Unauthenticated("replay", detail, token.tenant.name, signed=True)

    def _client(self, claims: dict[str, Any]) -> tuple[Tenant, Ehr, KeySet]:
        issuer, claimed = claims.get("iss"), claims.get("tenant")
        clients = [client for client in self._clients if client[1].issuer == issuer]
        if not clients:
            detail = f"Issuer {_quoted(issuer)} is not trusted. Add an [[ehr]] entry with its jwks_url."
            raise Unauthenticated("issuer", detail)
        for client in clients:
            if client[1].tenant == claimed or (client[1].tenant is None and len(clients) == 1):
                return client
        raise Unauthenticated(
            "tenant", f"No [[ehr]] of issuer {_quoted(issuer)} has tenant {_quoted(claimed)}."
        )

    def _verify_audience(self, claims: dict[str, Any], ehr: Ehr, path: str) -> None:
        given, called = claims.get("aud"), self._public_url + path.rstrip("/")
        audiences = [a for a in (given if isinstance(given, list) else [given]) if isinstance(a, str)]
        if not any(audience.rstrip("/") == called or audience in ehr.audiences for audience in audiences):
            detail = f"'aud' is {_quoted(given)}, not {_quoted(called)}. Check public_url, or set audiences."
            raise Unauthenticated("audience", detail)


def _verify_signature(token: str, header: dict[str, Any], ehr: Ehr, keys: KeySet) -> None:
    algorithm, key_id, key_url = header.get("alg"), header.get("kid"), header.get("jku")
    if algorithm not in ALGORITHMS:
        raise Unauthenticated(
            "algorithm", f"Algorithm {_quoted(algorithm)} is not allowed. Use ES384 or RS384."
        )
    if str(header.get("typ", "JWT")).upper() != "JWT":
        raise Unauthenticated("claims", "The JWT's 'typ' is not JWT.")
    if key_url is not None and ehr.jwks_url and key_url != ehr.jwks_url:
        raise Unauthenticated("jku", f"The JWT's 'jku' {_quoted(key_url)} is not this [[ehr]]'s jwks_url.")
    if not isinstance(key_id, str):
        raise Unauthenticated("key", "The JWT has no 'kid'.")
    try:
        candidates = keys.find(key_id)
    except KeysUnavailable as error:
        raise Unauthenticated("key-set", f"The EHR's key set cannot be read: {error}.") from None
    if not candidates:
        raise Unauthenticated("key", f"The EHR's key set has no key {_quoted(key_id)}.")
    if not any(_is_signed_by(token, key, algorithm) for key in candidates):
        raise Unauthenticated("signature", f"The signature does not match key {_quoted(key_id)}.")


def _is_signed_by(token: str, jwk: Jwk, algorithm: str) -> bool:
    if jwk.get("alg", algorithm) != algorithm:
        return False
    try:
        key = jwt.PyJWK(
            {name: part for name, part in jwk.items() if name not in _PRIVATE_PARTS}, algorithm
        ).key
        if isinstance(key, RSAPublicKey) and key.key_size < 2048:
            return False
        jwt.PyJWS().decode(token, key, algorithms=[algorithm])
    except (jwt.PyJWTError, ValueError, TypeError, KeyError):
        return False
    return True


def _verify_times(claims: dict[str, Any], now: datetime) -> datetime:
    """Returns the expiry."""

    def seconds_ahead(name: str) -> float:
        value = claims.get(name)
        if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e15:
            raise Unauthenticated("claims", f"The JWT has no numeric {name!r}.")
        return value - now.timestamp()

    if (left := seconds_ahead("exp")) <= 0:
        raise Unauthenticated("expired", f"The JWT expired {-left:.0f} s ago. Check both clocks.")
    for name in ("iat", "nbf") if "nbf" in claims else ("iat",):
        if seconds_ahead(name) > SKEW.total_seconds():
            raise Unauthenticated("not-yet-valid", f"The JWT's {name!r} is in the future. Check both clocks.")
    if left > MAX_LIFETIME.total_seconds():
        raise Unauthenticated("lifetime", "The JWT would last over 24 hours. Five minutes is usual.")
    return datetime.fromtimestamp(claims["exp"], UTC)


def _quoted(value: object) -> str:
    """Something that a stranger wrote, made safe for a log line."""
    return ascii(value)[:200]
