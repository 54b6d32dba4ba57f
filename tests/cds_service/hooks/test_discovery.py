"""The list of services, held to CDS Hooks 2.0.1."""

from typing import Annotated

import msgspec
import pytest
from msgspec import Meta, Struct

from fhir_adapter.sections import SECTIONS

Text = Annotated[str, Meta(min_length=1)]
Template = Annotated[str, Meta(pattern=r"^(?:[^{}\s]|\{\{(?:context\.\w+|user[A-Z]\w+Id)\}\})+$")]


class Service(Struct, rename="camel", forbid_unknown_fields=True):
    """A field may be left out, but may not be null or empty."""

    hook: Text
    id: Annotated[str, Meta(pattern=r"^[^/\s?#]+$")]
    description: Text
    title: Text = ""
    prefetch: Annotated[dict[str, Template], Meta(min_length=1)] = {}
    usage_requirements: Text = ""
    extension: Annotated[dict, Meta(min_length=1)] = {}


class Discovery(Struct, forbid_unknown_fields=True):
    services: list[Service]


def test_discovery_conforms_and_gives_each_hook_its_own_id(service):
    services = msgspec.convert(service.http.get("/cds-services").json, Discovery).services
    assert {entry.id: entry.hook for entry in services} == {
        "patient-review": "patient-view",
        "order-review": "order-select",
        "order-check": "order-sign",
        "discharge-review": "encounter-discharge",
    }
    assert set(services[0].prefetch) == set(SECTIONS)


@pytest.mark.parametrize("template", ["Patient/{{Patient.id}}", "Observation?date=ge{{today()}}"])
def test_the_strict_check_refuses_tokens_from_other_versions(template):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(template, Template)
