"""Who is launching: the id token, verified, and only if it names a clinician."""

import hmac
import re
from datetime import datetime
from typing import Any

import jwt
from msgspec import Struct

from cds_service.smart import stops
from cds_service.smart.clients import Client
from cds_service.smart.discovery import Configuration, endpoint, fetch

_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "ES256", "ES384")
_SKEW_SECONDS = 120
_CLINICIAN = re.compile(r"(?:^|/)((?:Practitioner|PractitionerRole)/[^/\s?#]{1,512})(?:/_history/[^/]+)?/?$")


class _Provider(Struct):
    jwks_uri: str


class _KeySet(Struct):
    keys: list[dict[str, Any]]


def clinician(
    id_token: str | None, client: Client, fhir_server: str, found: Configuration, nonce: str, now: datetime
) -> str:
    """As "Practitioner/id" or "PractitionerRole/id". Raises Stop."""
    if not id_token:
        raise stops.not_verified("the token response has no id_token: grant the scopes openid and fhirUser")
    try:
        claims = _verified(id_token, client, fhir_server, found)
    except (jwt.PyJWTError, TypeError, ValueError) as error:
        raise stops.not_verified(f"the id_token is not valid: {type(error).__name__}") from None
    times = claims["exp"], claims.get("nbf", 0)
    if not all(isinstance(time, int | float) for time in times):
        raise stops.not_verified("the id_token's times are not numbers")
    if not times[1] - _SKEW_SECONDS <= now.timestamp() < times[0] + _SKEW_SECONDS:
        raise stops.not_verified("the id_token has expired, or is not yet valid")
    if claims.get("azp", client.id) != client.id:
        raise stops.not_verified("the id_token was issued to another client")
    # SMART does not require a server to return the nonce; PKCE ties the token to this launch without it.
    if not hmac.compare_digest(ascii(claims.get("nonce", nonce)), ascii(nonce)):
        raise stops.not_verified("the id_token is another launch's")
    named = claims.get("fhirUser") or claims.get("profile")
    if not isinstance(named, str):
        raise stops.not_verified("the id_token has no fhirUser: grant the scope fhirUser")
    if not (match := _CLINICIAN.search(named)):
        raise stops.no_clinician("the fhirUser is no Practitioner or PractitionerRole")
    return match[1]


def _verified(id_token: str, client: Client, fhir_server: str, found: Configuration) -> dict[str, Any]:
    header = jwt.get_unverified_header(id_token)
    if (algorithm := header.get("alg")) not in _ALGORITHMS:
        raise jwt.InvalidAlgorithmError
    # SMART 1 servers publish no issuer. The token came straight from their token endpoint, so it names it.
    issuer = found.issuer or str(jwt.decode(id_token, options={"verify_signature": False}).get("iss", ""))
    keys_at = found.jwks_uri
    if not keys_at:
        provider = endpoint(
            f"{issuer.rstrip('/')}/.well-known/openid-configuration", fhir_server, client.tenant
        )
        keys_at = fetch(provider, _Provider).jwks_uri
    for key in fetch(endpoint(keys_at, fhir_server, client.tenant), _KeySet).keys:
        if "kid" in header and key.get("kid", header["kid"]) != header["kid"]:
            continue
        try:
            claims: dict[str, Any] = jwt.decode(
                id_token,
                jwt.PyJWK(key, algorithm).key,
                [algorithm],
                audience=client.id,
                issuer=[issuer, issuer.rstrip("/"), f"{issuer}/"],
                options={
                    "require": ["exp", "iss"],
                    "verify_exp": False,
                    "verify_nbf": False,
                    "verify_iat": False,
                },
            )
        except (jwt.InvalidSignatureError, jwt.InvalidKeyError, jwt.PyJWKError):
            continue
        return claims
    raise jwt.InvalidSignatureError
