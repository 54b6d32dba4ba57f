"""Putting the sample patients on a FHIR test server, and their radiograph in an archive."""

import json
from datetime import datetime
from typing import Any

import httpx

from cds_service.addresses import is_loopback_url
from cds_service.demo.chest import MULTIPART
from cds_service.demo.messages import transaction
from cds_service.demo.patients import Sample
from cds_service.hooks.markdown import one_line

_FHIR_JSON = "application/fhir+json"
_TIMEOUT = httpx.Timeout(300, connect=10)
"""A server that validates each resource takes its time."""
_STORED_INSTANCES = "00081199"
_IS_BASE = "Is that the FHIR base URL? HAPI's ends in /fhir."


class NotLoaded(Exception):
    """The message says why, and what to try."""


class NoServer(NotLoaded):
    """No other patient would fare better."""


def load(sample: Sample, now: datetime, base_url: str) -> int:
    """Store one patient, whole or not at all. Returns the number of resources. Raises NotLoaded."""
    bundle = transaction(sample, now, base_url)
    headers = {"Content-Type": _FHIR_JSON, "Accept": _FHIR_JSON, "Prefer": "return=minimal"}
    response = _post(base_url, json.dumps(bundle).encode(), headers)
    answer, said = resource_in(response), f"{base_url} answered {response.status_code}"
    if answer.get("resourceType") == "OperationOutcome" and response.status_code not in (404, 405):
        raise NotLoaded(f"{said}: {complaint(answer)}")
    if not response.is_success or answer.get("type") != "transaction-response":
        raise NoServer(f"{said}, with no transaction-response. {_IS_BASE}")
    return len(bundle["entry"])


def store(radiograph: bytes, archive: str) -> None:
    """Put it in a DICOMweb archive, by STOW-RS. Raises NotLoaded."""
    url = f"{archive}/studies"
    response = _post(url, radiograph, {"Content-Type": MULTIPART, "Accept": "application/dicom+json"})
    if not response.is_success or not resource_in(response).get(_STORED_INSTANCES, {}).get("Value"):
        raise NotLoaded(
            f"{url} answered {response.status_code}, and stored nothing. "
            "Is that the DICOMweb base URL? Orthanc's ends in /dicom-web."
        )


def _post(url: str, content: bytes, headers: dict[str, str]) -> httpx.Response:
    try:
        response = httpx.post(
            url, content=content, headers=headers, timeout=_TIMEOUT, trust_env=not is_loopback_url(url)
        )
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = str(error).rstrip(".") or type(error).__name__
        raise NoServer(f"{url} did not answer: {cause}. Is the server running?") from None
    said = f"{url} answered {response.status_code}"
    if response.status_code in (401, 403):
        raise NoServer(f"{said}. Sample patients belong on an open test server, and no token is sent.")
    if response.is_redirect:
        raise NoServer(f"{said}, and points to {one_line(response.headers.get('Location', 'nowhere'))}.")
    return response


def resource_in(response: httpx.Response) -> dict[str, Any]:
    try:
        content = response.json()
    except ValueError:
        return {}
    return content if isinstance(content, dict) else {}


def complaint(outcome: dict[str, Any]) -> str:
    """The first error, which a validating server may list after hundreds of warnings."""
    try:
        issue = min(outcome["issue"], key=lambda issue: issue.get("severity") not in ("fatal", "error"))
        return one_line(issue.get("diagnostics") or issue.get("details", {}).get("text") or issue["code"])[
            :400
        ]
    except (LookupError, TypeError, ValueError, AttributeError):
        return "it gave no reason."
