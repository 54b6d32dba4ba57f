from datetime import timedelta

from fhir.resources.R4B.auditevent import AuditEvent
from fhir.resources.R4B.provenance import Provenance

from tests.builders import NOW
from tests.cds_service.store.records import CALLER, change, chartside, fill, printed, saved


def events(*options, code=0):
    resources = printed("audit", "export", *options, code=code)
    return [resource for resource in resources if resource["resourceType"] == "AuditEvent"]


def kinds(*options):
    return [event["subtype"][0]["code"] for event in events(*options)]


def detail(event):
    return {item["type"]: item["valueString"] for item in event["entity"][-1]["detail"]}


def test_every_entry_becomes_valid_fhir_that_says_who_did_what_to_whom(store):
    run, _ = fill(store)
    ran, provenance, answered, viewed = resources = printed("audit", "export")
    for model, resource in zip((AuditEvent, Provenance, AuditEvent, AuditEvent), resources, strict=True):
        model.model_validate(resource)
    assert [event["action"] for event in (ran, answered, viewed)] == ["E", "C", "R"]
    for event in (ran, viewed):
        assert event["agent"][0] == {"who": {"reference": CALLER.user}, "requestor": True}
        assert event["entity"][0]["what"]["reference"] == "Patient/p1"
    assert {event["entity"][1]["what"]["identifier"]["value"] for event in (ran, answered, viewed)} == {
        run.id
    }
    assert provenance["target"][0]["identifier"]["value"] == run.id
    assert run.result.findings[0].sources[0] in [
        entity["what"]["reference"] for entity in provenance["entity"]
    ]
    assert (detail(answered)["outcome"], detail(viewed)["page"]) == ("overridden", "planted-page")
    assert "Plantedname" not in repr(resources)


def test_an_export_can_be_narrowed_names_nobody_erased_and_goes_on_past_damage(store):
    fill(store)
    damaged = saved(store, "p2", at=NOW + timedelta(days=2))
    saved(store, tenant="other")
    assert kinds("--ehr", "local", "--after", 2) == ["view", "run"]
    assert kinds("--since", (NOW + timedelta(days=1)).date()) == kinds("--patient", "p2") == ["run"]
    assert kinds("--until", NOW.isoformat()) == []
    assert kinds("--patient", "Patient/p2") == ["run"]
    for unset in (["--patient", ""], ["--ehr", "local", "--patient", ""], ["--ehr", ""]):
        assert events(*unset, code=2) == []

    chartside("audit", "erase", "--patient", "p1", "--yes", "--reference", "request 7")
    *gone, erasure = events("--patient", "p1")
    assert [detail(event)["content"] for event in gone] == ["removed"] * 3
    assert (erasure["action"], detail(erasure)["reference"]) == ("D", "request 7")
    assert "Patient/p1" not in repr(gone)

    change(store, "UPDATE run_contents SET format = 1 WHERE run_id = :id", id=damaged.id)
    assert [detail(event).get("content") for event in events(code=1)][3:] == ["unreadable", None, None, None]


def test_a_malformed_entry_stops_an_export_with_advice(store):
    saved(store)
    change(store, "UPDATE run_headers SET versions = 'rubbish'")
    assert "audit verify" in chartside("audit", "export", code=1).stderr
