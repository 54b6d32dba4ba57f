"""Checks of the SMART app's set-up, and what to register with each EHR."""

from collections.abc import Iterator

from cds_service.doctor.exam import Exam, Outcome
from cds_service.smart.authorization import wanted_scopes
from cds_service.smart.clients import load_clients
from cds_service.smart.discovery import Discovery
from cds_service.smart.stops import Stop
from cds_service.tenants import load_tenant


def registration(exam: Exam) -> Iterator[Outcome]:
    root = exam.settings.public_url or ""
    tenants = [exam.tenant] if exam.tenant else [load_tenant(exam.settings, ehr.name) for ehr in exam.ehrs]
    for client in load_clients(tenants):
        name = client.tenant.name
        for server in client.tenant.fhir_servers:
            try:
                found = Discovery().of(server, client.tenant)
            except Stop as stop:
                fix = "Check fhir_servers, and that this machine can reach it without a redirect."
                yield Outcome("failed", f"The app cannot be launched from {name}: {stop.cause}.", fix)
                continue
            facts = {
                "launch_url": f"{root}/smart/launch",
                "redirect_uri": f"{root}/smart/callback",
                **({"jwks_url": f"{root}/smart/jwks.json"} if client.key else {}),
                "scopes": " ".join(("launch", "launch/patient", *wanted_scopes(client, found))),
                "frame_ancestors": " ".join(client.frame_ancestors),
            }
            lines = tuple(f"{key:<16} {value}" for key, value in facts.items())
            message = f"{server} publishes its SMART configuration. Register {client.id} there with:"
            yield Outcome("ok", message, facts={"ehr": name, **facts}, lines=lines)
