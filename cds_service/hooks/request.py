"""A hook request. Unknown fields are ignored, and only what is needed to answer is insisted on."""

import re
from typing import Any

from msgspec import Raw, Struct

from cds_service.bodies import decode_body
from cds_service.hooks.services import SERVICES, Service
from cds_service.refusal import Refusal
from fhir_adapter.decoding import Whole
from fhir_adapter.ehr.prefetch import Prefetch

MAX_PREFETCH_KEYS = 1000

_EPIC_TRIGGER = "com.epic.cdshooks.request.bpa-trigger-action"
_EPIC_DISCHARGE = "27"
_ID = re.compile(r"(?!\.+$)[^\s/?#\\\x00-\x1f\x7f]{1,512}")
_TOKEN = re.compile(r"[\x21-\x7e]+")


class Authorization(Struct):
    access_token: str | None = None

    def __repr__(self) -> str:
        return "Authorization(...)"


class HookContext(Struct, rename="camel"):
    patient_id: str | None = None
    user_id: str | None = None
    encounter_id: str | None = None
    draft_orders: Raw = Raw()
    selections: Any = None


class HookRequest(Struct, rename="camel"):
    hook: str | None = None
    hook_instance: str | None = None
    context: HookContext | None = None
    prefetch: dict[str, Raw] | None = None
    fhir_server: str | None = None
    fhir_authorization: Authorization | None = None
    extension: Any = None


class _FlawlessRequest(HookRequest):
    """One pass reads it, prefetch and all."""

    prefetch: dict[str, Whole | None] | None = None  # type: ignore[assignment]


class Call(Struct, frozen=True):
    """A request that has been found fit to answer."""

    hook: str
    pipeline: str
    published_pipeline: str
    """The one whose prefetch templates the service publishes. It differs for Epic's discharge."""
    patient_id: str
    encounter_id: str | None
    user: str | None
    """As "Type/id"."""
    hook_instance: str | None
    prefetch: Prefetch
    fhir_server: str | None
    authorization: Authorization
    draft_orders: Raw | None = None
    selections: tuple[str, ...] | None = None
    """On order-select: the drafts that are being chosen now."""
    from_epic: bool = False

    @property
    def viewer_is_patient_or_relative(self) -> bool:
        return (self.user or "").lower().startswith(("patient/", "relatedperson/"))


def read_call(body: bytes, service: Service | None = None) -> Call:
    """With no `service`, the request's own hook chooses one. Raises Refusal."""
    request = decode_body(body, HookRequest, "a CDS Hooks request", _FlawlessRequest)
    if not request.hook:
        raise Refusal(400, "required", "The request has no 'hook'.")
    offered = [service] if service else list(SERVICES.values())
    service = next((each for each in offered if each.hook == request.hook), None)
    if service is None:
        hooks = " or ".join(repr(each.hook) for each in offered)
        named = repr(request.hook) if re.fullmatch(r"[a-z-]{1,40}", request.hook) else "another"
        raise Refusal(400, "not-supported", f"This service answers the hook {hooks}, not {named}.")
    if request.context is None:
        raise Refusal(400, "required", "The request has no 'context', so no 'context.patientId'.")
    patient_id = _bare_id(request.context.patient_id, "Patient", "patientId")
    if patient_id is None:
        raise Refusal(400, "required", "The request has no 'context.patientId'.")
    if len(request.prefetch or ()) > MAX_PREFETCH_KEYS:
        raise Refusal(413, "too-costly", f"'prefetch' has more than {MAX_PREFETCH_KEYS:,} keys, the limit.")
    authorization = request.fhir_authorization or Authorization()
    if authorization.access_token and not _TOKEN.fullmatch(authorization.access_token):
        raise Refusal(400, "value", "'fhirAuthorization.access_token' has characters that no token can have.")
    # Epic has no discharge hook, and marks a patient-view instead.
    extension = request.extension if isinstance(request.extension, dict) else {}
    is_discharge = service.hook == "patient-view" and str(extension.get(_EPIC_TRIGGER)) == _EPIC_DISCHARGE
    chosen = request.context.selections
    user = (request.context.user_id or "").strip().partition("/_history/")[0].rstrip("/")
    return Call(
        service.hook,
        "discharge" if is_discharge else service.pipeline,
        service.pipeline,
        patient_id,
        _bare_id(request.context.encounter_id, "Encounter", "encounterId"),
        "/".join(user.split("/")[-2:])[:600] or None,
        (request.hook_instance or "")[:100] or None,
        request.prefetch or {},
        request.fhir_server,
        authorization,
        None if bytes(drafts := request.context.draft_orders) in (b"", b"null") else drafts,
        tuple(map(str, chosen)) if service.hook == "order-select" and isinstance(chosen, list) else None,
        any(name.startswith("com.epic.") for name in extension),
    )


def _bare_id(given: str | None, resource_type: str, field: str) -> str | None:
    bare = (given or "").strip().removeprefix(f"{resource_type}/")
    if bare and not _ID.fullmatch(bare):
        raise Refusal(400, "value", f"'context.{field}' must be the id of a FHIR {resource_type}.")
    return bare or None
