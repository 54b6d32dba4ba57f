import json
import logging

import pytest

from agents.core.check import Check
from cds_service.hooks import invoke
from tests.builders import ago, bundle, coded, encounter, observation, order, patient
from tests.servers.scripted_fhir import ScriptedFhir
from tests.service import REVIEW, about, cause, hook, ids

DISCHARGE = "/cds-services/discharge-review"
FORBIDDEN = {"resourceType": "OperationOutcome", "issue": [{"severity": "error", "code": "forbidden"}]}


def high_potassium(**fields):
    return observation("potassium", 7.1, **fields)


def test_a_section_that_the_ehr_lacks_is_neither_asked_for_nor_reported(start_service):
    service = start_service(unsupported=["imaging"])
    assert "imaging" not in service.http.get("/cds-services").json["services"][0]["prefetch"]
    assert service.cards(hook(prefetch={"imaging": ...})) == []


def test_a_healthy_patient_gets_no_card(service):
    assert service.cards(hook(observation("potassium", 4.2), observation("haemoglobin", 13.5))) == []


def test_a_card_leads_to_a_trajectory_that_was_stored_before_the_answer(service):
    [card] = service.cards(hook(high_potassium(id="k")))
    run = service.store.runs.load("local", about(card)["trajectory"]).assessment
    assert (card["indicator"], run.cards) == ("critical", (card,))
    assert "Observation/k" in run.result.findings[0].sources


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (b"", "empty"),
        (b'{"hook": "patient-view"', "not valid JSON"),
        (b"<html></html>", "not valid JSON"),
        (b"[]", "not a CDS Hooks request"),
        (b"\xff\xfe{", "UTF-8"),
        (b'{"context": {"patientId": "p1"}}', "'hook'"),
        (b'{"hook": "order-sign", "context": {"patientId": "p1"}}', "'order-sign'"),
        (b'{"hook": "patient-view"}', "patientId"),
        (b'{"hook": "patient-view", "context": {"patientId": " "}}', "patientId"),
        (b'{"hook": "patient-view", "context": {"patientId": 7}}', "patientId"),
        (b'{"hook": "patient-view", "context": {"patientId": "../Binary/1"}}', "patientId"),
        (b'{"hook": "patient-view", "context": {"patientId": "p1"}, "prefetch": []}', "prefetch"),
        (b'{"hook": "patient-view", "context": {"patientId": "p1"}, "fhirServer": "ftp://x"}', "fhirServer"),
        (b'{"a":' + b"[" * 100 + b"]" * 100 + b"}", "nested more than 100"),
        (b"[" * 1_000_000, "nested more than 100"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_an_operation_outcome_that_names_the_cause(service, body, named):
    response = service.http.post(REVIEW, data=body, content_type="application/json")
    assert response.status_code == 400
    assert named in cause(response)


def test_brackets_in_text_are_not_nesting(service):
    noted = high_potassium(note=[{"text": '\\"' + "[{" * 300 + "\\"}])
    assert ids(service.cards(hook(noted))) == ["critical-lab"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_body_in_another_encoding_gives_the_same_cards(service, encoding):
    response = service.http.post(REVIEW, data=json.dumps(hook(high_potassium())).encode(encoding))
    assert ids(response.json["cards"]) == ["critical-lab"]


def test_half_an_emoji_in_a_note_costs_nothing(service):
    response = service.http.post(REVIEW, data=json.dumps(hook(high_potassium(note=[{"text": "cut \ud83d"}]))))
    assert ids(response.json["cards"]) == ["critical-lab"]


def test_too_large_a_body_or_too_many_resources_get_413(start_service):
    request = hook(*(observation("sodium", 140) for _ in range(20)))
    too_large, too_many = (
        start_service(max_body_mb=0.001).post(request),
        start_service(max_resources=10).post(request),
    )
    assert (too_large.status_code, too_many.status_code) == (413, 413)
    assert "max_body_mb" in cause(too_large)
    assert "max_resources" in cause(too_many)


def test_prefetch_keys_that_hold_no_resource_have_a_limit_too(service):
    response = service.post(hook(prefetch={f"key{number}": None for number in range(1000)}))
    assert (response.status_code, "1,000 keys" in cause(response)) == (413, True)


def test_an_unknown_service_or_method_gets_an_operation_outcome(service):
    assert "patient-review" in cause(service.post(hook(), "/cds-services/nothing"))
    assert (response := service.http.get(REVIEW)).status_code == 405
    assert "POST" in response.headers["Allow"]


@pytest.mark.parametrize(
    ("prefetch", "named"),
    [
        ({"patient": ...}, "Patient"),
        ({"patient": None}, "Patient"),
        ({"patient": patient(id="someone-else")}, "Patient"),
        ({"vitals": ..., "labs": FORBIDDEN}, "Neither vitals nor labs"),
    ],
)
def test_without_the_patient_or_any_measurements_the_answer_is_412(service, prefetch, named):
    response = service.post(hook(prefetch=prefetch))
    assert response.status_code == 412
    assert named in cause(response)


def test_a_server_that_is_not_listed_is_not_asked_and_the_412_says_so(service):
    response = service.post(hook(prefetch={"patient": ...}, fhirServer="https://ehr.invalid/fhir"))
    assert "--fhir-server" in cause(response)


@pytest.mark.parametrize("labs", [..., FORBIDDEN, "<html>Error report</html>", {"resource": "<html></html>"}])
def test_labs_that_could_not_be_seen_do_not_look_like_normal_labs(service, labs):
    [card] = service.cards(hook(prefetch={"labs": labs}))
    assert (about(card)["id"], card["indicator"]) == ("incomplete", "info")
    assert "laboratory results" in card["summary"]


def test_a_first_page_is_used_and_said_to_be_only_part(service):
    page = bundle(high_potassium(), link=[{"relation": "next", "url": "https://ehr.invalid/fhir?page=2"}])
    cards = service.cards(hook(prefetch={"labs": page}))
    assert ids(cards) == ["critical-lab", "incomplete"]
    assert "only part" in cards[1]["summary"]


def test_resources_under_keys_that_an_analyst_typed_are_read(service):
    request = hook(prefetch={"patient": ..., "labs": ..., "PT": patient(), "chem": bundle(high_potassium())})
    assert ids(service.cards(request)) == ["critical-lab"]


def test_a_malformed_resource_costs_only_itself_and_is_reported(service):
    cards = service.cards(
        hook(observation("sodium", 140, id="bad", valueQuantity={"value": {}}), high_potassium())
    )
    assert ids(cards) == ["critical-lab", "incomplete"]
    assert "Observation/bad" in cards[1]["detail"]


def test_a_result_within_clock_skew_counts_and_a_later_one_is_reported(service):
    assert ids(service.cards(hook(high_potassium(at=ago(minutes=-5))))) == ["critical-lab"]
    [card] = service.cards(hook(high_potassium(at=ago(minutes=-6))))
    assert "dated in the future" in card["summary"]


def test_an_id_longer_than_fhir_allows_is_stored_intact(service):
    long_id = "e.3-" * 32 + "ab"
    [card] = service.cards(hook(high_potassium(id=long_id)))
    stored = service.http.get(f"/api/v1/trajectories/{about(card)['trajectory']}").json
    assert f"Observation/{long_id}" in stored["findings"][0]["evidence"]


def test_a_patient_who_has_died_gets_no_card_at_all(service):
    dead = patient(deceasedDateTime=ago(minutes=10))
    assert service.cards(hook(dead, high_potassium(), prefetch={"notes": ...})) == []


@pytest.mark.parametrize("user", ["Patient/p1", "RelatedPerson/r", "https://ehr.example.org/fhir/Patient/p1"])
def test_a_patient_or_relative_is_shown_no_clinicians_card(service, user):
    assert service.cards(hook(high_potassium(), user=user)) == []


def test_a_check_that_breaks_costs_that_check_only_and_says_so(service, monkeypatch, caplog):
    working = Check.__call__

    def call(check, run):
        if check.id == "anaemia":
            raise ZeroDivisionError("Sample Name")
        return working(check, run)

    monkeypatch.setattr(Check, "__call__", call)
    cards = service.cards(hook(high_potassium()))
    assert ids(cards) == ["critical-lab", "incomplete"]
    assert "The anaemia check failed." in cards[1]["detail"]
    assert "ZeroDivisionError" in caplog.text
    assert "Sample Name" not in caplog.text


def test_our_own_failure_gives_a_recorded_card_and_never_an_empty_list(service, monkeypatch):
    monkeypatch.setattr(invoke, "build_chart", lambda *args, **kwargs: 1 / 0)
    [card] = service.cards(hook(high_potassium()))
    assert "nothing was checked" in card["detail"]
    assert service.store.runs.load("local", about(card)["trajectory"])


def test_no_card_leaves_without_its_record(service):
    with service.store.database.writing() as connection:
        connection.exec_driver_sql("DROP TABLE run_headers")
    response = service.post(hook(high_potassium()))
    assert response.status_code == 503
    assert "record" in cause(response)


def test_neither_the_token_nor_the_patient_reaches_the_log_and_the_token_is_not_stored(service, caplog):
    caplog.set_level(logging.DEBUG)
    person = patient(id="planted-id", name=[{"family": "Plantedname"}])
    request = hook(person, high_potassium(subject=None), fhirAuthorization={"access_token": "planted-token"})
    [card] = service.cards(request | {"fhirServer": "https://ehr.invalid/fhir"})
    assert "patient-review for local" in caplog.text
    assert "planted" not in caplog.text.lower()
    assert "planted-token" not in service.http.get(f"/api/v1/trajectories/{about(card)['trajectory']}").text


def at_discharge(**fields):
    stay = encounter(ago(days=3), id="stay")
    culture = order("30088009", ago(hours=20), encounter={"reference": "Encounter/stay"})
    culture["category"] = [{"coding": [{"system": "http://snomed.info/sct", "code": "108252007"}]}]
    request = hook(stay, culture, **fields)
    request["context"]["encounterId"] = "stay"
    return request


def test_the_discharge_hook_lists_what_is_pending_and_the_review_does_not(service):
    assert ids(service.cards(at_discharge(hook="encounter-discharge"), DISCHARGE)) == ["pending-results"]
    assert service.cards(at_discharge()) == []


@pytest.mark.parametrize(("action", "expected"), [("27", ["pending-results"]), ("60", [])])
def test_epics_discharge_comes_as_a_marked_patient_view(service, action, expected):
    request = at_discharge(extension={"com.epic.cdshooks.request.bpa-trigger-action": action})
    assert ids(service.cards(request)) == expected


def test_epics_discharge_fetches_the_tests_that_the_reviews_template_leaves_out(service):
    laboratory = [coded("http://terminology.hl7.org/CodeSystem/observation-category", "laboratory")]
    culture = observation("600-7", None, status="registered", category=laboratory)
    with ScriptedFhir(culture) as fhir:
        request = hook(encounter(ago(days=3)), observation("sodium", 140), fhirServer=fhir.url)
        assert (service.cards(request), fhir.requests) == ([], [])
        request["extension"] = {"com.epic.cdshooks.request.bpa-trigger-action": "27"}
        assert ids(service.cards(request)) == ["pending-results"]


@pytest.mark.parametrize(("vitals", "status"), [(..., 412), (FORBIDDEN, 412), (None, 200)])
def test_discharge_too_gets_412_with_neither_vitals_nor_labs(service, vitals, status):
    request = at_discharge(hook="encounter-discharge", prefetch={"labs": ..., "vitals": vitals})
    assert service.post(request, DISCHARGE).status_code == status


def test_a_result_without_a_unit_is_not_judged_under_a_guessed_one_and_the_record_says_so(service):
    [card] = service.cards(hook(observation("bun", 40, unit="", id="bun"), high_potassium()))
    chart = service.store.runs.load("local", about(card)["trajectory"]).assessment.chart
    assert (chart.results("bun"), [item.source for item in chart.set_aside]) == ((), ["Observation/bun"])


def test_epics_list_of_api_names_in_scope_is_not_parsed(service):
    authorization = {"access_token": "t", "scope": "Observation.Read (Labs) (R4)", "expires_in": "300"}
    assert ids(service.cards(hook(high_potassium(), fhirAuthorization=authorization))) == ["critical-lab"]
