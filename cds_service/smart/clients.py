"""Chartside as an EHR knows it: a public client, or a confidential one with a secret or a private key."""

import base64
import hashlib
import json
import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus, urlsplit

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from agents.core.errors import BadSetting
from cds_service.tenants import Tenant

_ASSERTION_SECONDS = 240


@dataclass(frozen=True)
class SigningKey:
    private: rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey = field(repr=False)
    algorithm: str
    public: dict[str, Any]
    """As a JWK, whose id is its RFC 7638 thumbprint."""


@dataclass(frozen=True)
class Client:
    tenant: Tenant
    id: str
    secret: str | None = field(default=None, repr=False)
    key: SigningKey | None = None

    def credentials(
        self, token_endpoint: str, now: datetime
    ) -> tuple[dict[str, str], tuple[str, str] | None]:
        """The form fields and the HTTP Basic pair that identify it to a token endpoint."""
        if self.secret:
            return {}, (quote_plus(self.id), quote_plus(self.secret))
        if self.key is None:
            return {"client_id": self.id}, None
        issued = int(now.timestamp())
        claims = {"iss": self.id, "sub": self.id, "aud": token_endpoint, "jti": str(uuid.uuid4())}
        claims |= {"iat": issued, "exp": issued + _ASSERTION_SECONDS}  # type: ignore[dict-item]
        signed = jwt.encode(claims, self.key.private, self.key.algorithm, {"kid": self.key.public["kid"]})
        kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
        return {"client_assertion_type": kind, "client_assertion": signed}, None

    @property
    def frame_ancestors(self) -> tuple[str, ...]:
        """The origins whose pages may embed the app: those set, else the EHR's own."""
        tenant = self.tenant
        if tenant.options.frame_ancestors:
            return tenant.options.frame_ancestors
        own = [f"{parts.scheme}://{parts.netloc}" for parts in map(urlsplit, tenant.fhir_servers)]
        loopback = () if tenant.ehr else ("http://127.0.0.1:*", "http://localhost:*")
        return tuple(dict.fromkeys((*own, *tenant.cors_origins, *loopback)))


def load_clients(tenants: Sequence[Tenant]) -> tuple[Client, ...]:
    """One for each tenant that has the app. Raises BadSetting."""
    clients = tuple(_client(tenant, id) for tenant in tenants if (id := tenant.options.smart_client_id))
    owners: dict[str, str] = {}
    for client in clients:
        for server in client.tenant.fhir_servers:
            if (other := owners.setdefault(server, client.tenant.name)) != client.tenant.name:
                raise BadSetting(
                    f"[[ehr]] {other!r} and {client.tenant.name!r} both list {server}, so a SMART launch "
                    "from it could be either's. Set smart_client_id in only one of them."
                )
    return clients


def _client(tenant: Tenant, client_id: str) -> Client:
    variable, key_file = tenant.options.smart_client_secret_env, tenant.options.smart_key_file
    if variable and key_file:
        raise BadSetting(f"For {tenant.name!r}, set smart_client_secret_env or smart_key_file, not both.")
    secret = os.environ.get(variable, "").strip() if variable else None
    if variable and not secret:
        raise BadSetting(f"The variable {variable}, named by smart_client_secret_env, is not set.")
    return Client(tenant, client_id, secret, _signing_key(key_file) if key_file else None)


def _signing_key(path: Path) -> SigningKey:
    try:
        private = load_pem_private_key(path.read_bytes().removeprefix(b"\xef\xbb\xbf"), None)
    except OSError as error:
        raise BadSetting(f"The smart_key_file {path} cannot be read: {error.strerror}.") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise BadSetting(f"The smart_key_file {path} is not a PEM private key without a password.") from None
    if isinstance(private, rsa.RSAPrivateKey) and private.key_size >= 2048:
        algorithm = "RS384"
    elif isinstance(private, ec.EllipticCurvePrivateKey) and isinstance(private.curve, ec.SECP384R1):
        algorithm = "ES384"
    else:
        raise BadSetting(f"The smart_key_file {path} must be RSA of 2,048 bits or more, or EC on P-384.")
    whole = jwt.get_algorithm_by_name(algorithm).to_jwk(private.public_key(), as_dict=True)
    members = {name: whole[name] for name in ("crv", "e", "kty", "n", "x", "y") if name in whole}
    thumbprint = url_digest(json.dumps(members, separators=(",", ":")))
    return SigningKey(private, algorithm, members | {"kid": thumbprint, "alg": algorithm, "use": "sig"})


def url_digest(text: str) -> str:
    """SHA-256 in unpadded base64url, as PKCE and JWK thumbprints have it."""
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
