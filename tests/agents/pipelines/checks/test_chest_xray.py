import base64
from datetime import timedelta

import msgspec
import pytest

from agents.core.context import Context, FindingSettings, Site
from agents.core.errors import BadSetting, CheckFailed, NotApplicable, NotAssessed, TryLater
from agents.knowledge.chest_labels import CHEST_LABELS
from agents.pipelines.catalogue import pipeline, slow_pipelines, validate_site
from agents.tools.radiographs import ChestScores, Pictures
from agents.tools.radiology_reports import mentioned
from fhir_adapter.codes import SNOMED
from fhir_adapter.needs import Needs
from imaging.chest import LABELS
from tests.builders import NOW, ago, chart_of, observation, patient, why_not
from tests.radiographs import imaging_study, radiology_report

CHEST = pipeline("chest")
NEW, OLD = imaging_study("1.2", id="new"), imaging_study("1.1", ago(days=40), id="old")


class Reader:
    """Answers by a study's id, with the labels to flag or an error. Other studies are out of reach."""

    version = "1"

    def __init__(self, weak=False, views=None, **answers):
        self.weak, self.views, self.answers = weak, views or {}, answers

    def reaches(self, study):
        return study.source.partition("/")[2] in self.answers

    def read(self, study, patient):
        id = study.source.partition("/")[2]
        if isinstance(answer := self.answers.get(id, NotApplicable("Out of reach.")), Exception):
            raise answer
        scores = ChestScores(
            backend="stand-in" if self.weak else "torchxrayvision",
            version="abc",
            weak=self.weak,
            scores={label: 0.71 if label in answer else 0.2 for label in LABELS},
            operating_points=dict.fromkeys(LABELS, 0.5),
            view=self.views.get(id),
        )
        return scores, Pictures(b"picture of " + id.encode(), dict.fromkeys(answer, b"heat"))


def selected(*resources, at=NOW, **answers):
    context = Context(assets={"chest-reader": Reader(**answers)})
    return CHEST.inputs(chart_of(*resources, at=at), context)[0]


def run(*resources, site=None, **answers):
    """As a job does: on the selected chart, which must give what the whole one would."""
    context, chart = Context(site, {"chest-reader": Reader(**answers)}), chart_of(*resources)
    result = CHEST(CHEST.inputs(chart, context)[0], context=context)
    assert result.findings == CHEST(chart, context=context).findings
    assert all(len(f.summary) <= 139 and len(f.notes) <= 3 for f in result.findings)
    return result


def finding(*resources, **options):
    [found] = run(*resources, **options).findings
    return found


def text(found):
    return "\n".join([found.summary, *(item.text for item in found.evidence), *found.notes, *found.options])


def form(content, content_type="text/plain"):
    return [{"contentType": content_type, "data": base64.b64encode(content.encode()).decode()}]


def test_the_chest_is_a_slow_pipeline_whose_needs_the_review_fetches():
    assert slow_pipelines()[0] is CHEST
    assert (CHEST.lane, CHEST.queue) == ("slow", "imaging")
    assert Needs.union(pipeline("review").needs, CHEST.needs) == pipeline("review").needs
    assert CHEST_LABELS.keys() == set(LABELS)


def test_flagged_labels_make_one_dated_finding_of_scores():
    found = finding(NEW, new=["Cardiomegaly", "Effusion"])
    assert found.summary == "Chest radiograph of 1 Mar 2026: model flags pleural effusion and cardiomegaly"
    assert found.evidence[0].text == "Pleural effusion: score 0.71, flagged above 0.50"
    assert (found.severity, found.probability, found.episode) == ("warning", None, "ImagingStudy/new")
    assert "torchxrayvision, not validated at this site" in text(found)
    assert "ago" not in text(found)


def test_a_validated_model_drops_that_caveat_but_the_stand_in_never_does():
    site = Site(validated_models=("chest-xray",))
    assert "validated" not in text(finding(NEW, site=site, new=["Mass"]))
    weak = finding(NEW, site=site, weak=True, new=["Pneumothorax"])
    assert (weak.severity, "weak" in weak.summary, "not validated" in text(weak)) == ("info", True, True)


@pytest.mark.parametrize("weak", [False, True])
def test_every_label_at_once_still_fits_one_card(weak):
    found = finding(NEW, OLD, radiology_report(NEW, "Lines in place."), weak=weak, new=LABELS, old=[])
    assert "pneumothorax" in found.summary
    assert found.severity != "critical"
    assert len([item for item in found.evidence if item.text]) == 4
    assert all(label.name in text(found).lower() for label in CHEST_LABELS.values())


def test_nothing_flagged_gets_no_card_and_is_not_called_normal():
    result = run(NEW, new=[])
    [found] = result.findings
    assert (found.severity, found.sources, *result.images) == ("none", ("ImagingStudy/new",), "radiograph")
    assert "does not rule out" in found.summary
    assert "not a normal report" in text(found)


def test_pictures_are_stored_beside_the_trajectory_and_not_in_it():
    result = run(NEW, OLD, new=["Pleural_Thickening"], old=["Mass"])
    assert result.images == {
        "radiograph": b"picture of new",
        "previous-radiograph": b"picture of old",
        "heat-map-pleural-thickening": b"heat",
    }
    steps = msgspec.json.encode(result.steps)
    assert b'"Mass":0.71' in steps
    assert base64.b64encode(b"heat") not in steps
    assert result.versions["chest-model:torchxrayvision"] == "abc"


def test_the_change_since_the_previous_study_is_given_both_ways():
    views = {"new": "AP", "old": "PA"}
    found = finding(NEW, OLD, views=views, new=["Edema", "Cardiomegaly"], old=["Cardiomegaly", "Nodule"])
    assert "newly flagged since the study of 20 Jan 2026 (0.20)" in found.evidence[0].text
    assert "also flagged on the study of 20 Jan 2026 (0.71)" in found.evidence[1].text
    assert "not on this one: nodule" in text(found)
    assert "This view is AP and the previous PA" in text(found)
    assert found.sources == ("ImagingStudy/new", "ImagingStudy/old")


@pytest.mark.parametrize(("label", "severity"), [("Effusion", "info"), ("Pneumothorax", "warning")])
def test_what_was_flagged_before_is_info_except_a_pneumothorax(label, severity):
    assert finding(NEW, OLD, new=[label], old=[label]).severity == severity


@pytest.mark.parametrize("error", [CheckFailed("Damaged."), TryLater("Down."), ZeroDivisionError()])
def test_trouble_with_the_previous_study_costs_only_the_comparison(error):
    found = finding(NEW, OLD, new=["Effusion"], old=error)
    assert "previous study could not be read" in text(found)
    assert "newly" not in text(found)


def test_trouble_with_the_latest_study_is_never_covered_by_an_older_one():
    recent = imaging_study("1.1", ago(days=2), id="old")
    result = run(NEW, recent, new=CheckFailed("Damaged."), old=["Mass"])
    assert (result.findings, result.not_assessed[0].failed) == ((), True)
    with pytest.raises(TryLater):
        run(NEW, recent, new=TryLater("Down."), old=["Mass"])


def test_a_later_study_that_turns_out_to_be_a_leg_does_not_hide_the_chest():
    leg = NotApplicable("Body part is LEG, not chest.")
    found = finding(NEW, imaging_study("1.1", ago(days=2), id="old"), new=leg, old=["Mass"])
    assert (found.episode, "27 Feb 2026" in found.summary, "LEG" in text(found)) == (
        "ImagingStudy/old",
        True,
        True,
    )
    assert why_not(run(NEW, OLD, new=leg, old=["Mass"]), "chest-xray") == str(leg)


def test_an_undated_study_is_read_and_is_never_a_warning():
    found = finding(imaging_study(id="new", started=None), new=["Pneumothorax"])
    assert (found.severity, "unknown date" in found.summary) == ("info", True)


@pytest.mark.parametrize(
    "resources",
    [
        [],
        [imaging_study(id="new", modality="CT", description="CT chest")],
        [imaging_study(id="new", modality=None, description="CT chest")],
        [imaging_study(id="new", description="XR Wrist 3+ Views")],
        [imaging_study(id="new", description="XR thoracic spine")],
        [
            imaging_study(
                id="new", series=[{"uid": "1", "bodySite": {"code": "T-15460", "display": "Wrist Joint"}}]
            )
        ],
        [imaging_study(id="new", at=ago(days=31))],
        [imaging_study(id="new", status="entered-in-error")],
        [imaging_study(id="elsewhere")],
        [NEW, patient(age=17)],
        [NEW, patient(deceasedBoolean=True)],
    ],
)
def test_no_job_is_asked_for_without_a_recent_adult_chest_in_reach(resources):
    with pytest.raises(NotAssessed):
        selected(*resources, new=[])


@pytest.mark.parametrize(
    "fields",
    [
        {"description": "XR chest and abdomen"},
        {"modality": None, "description": "Chest X-ray, 2 views"},
        {
            "description": "Trauma: pelvis",
            "series": [{"uid": "1", "bodySite": {"system": SNOMED, "code": "51185008"}}],
        },
    ],
)
def test_a_chest_is_recognised_by_its_words_or_its_code(fields):
    assert selected(imaging_study(id="new", **fields), new=[]).studies


def test_without_a_reader_the_check_is_not_assessed():
    [item] = CHEST(chart_of(NEW)).not_assessed
    assert not item.failed


def test_the_selection_moves_with_neither_the_clock_nor_unrelated_data():
    own = [NEW, OLD, imaging_study(at=ago(days=29)), radiology_report(NEW, "Clear.")]
    wrist = imaging_study(description="Wrist")
    unrelated = [observation("heart-rate", 80), wrist, radiology_report(wrist, "Fracture.")]
    later = selected(*unrelated, *reversed(own), at=NOW + timedelta(days=5), new=[])
    assert msgspec.structs.replace(later, as_of=NOW) == selected(*own, new=[])
    assert selected(*own[:-1], new=[]) != selected(*own, new=[])


def test_only_what_the_report_does_not_mention_is_shown():
    report = radiology_report(NEW, "No pneumothorax. The heart is mildly enlarged.", id="r")
    result = run(NEW, report, new=["Pneumothorax", "Cardiomegaly", "Nodule"])
    [found] = result.findings
    assert found.summary.endswith("model flags nodule, not mentioned in the report")
    assert "neumothorax" not in text(found)
    assert found.sources == ("ImagingStudy/new", "DiagnosticReport/r")
    assert list(result.images) == ["radiograph", "heat-map-nodule"]
    assert finding(NEW, report, new=["Pneumothorax"]).severity == "none"


def test_a_report_is_read_from_its_attachment_or_its_results():
    html = form("<p>Pleural&nbsp;<b>fluid</b></p>", "text/html")
    result = observation("18782-3", None, valueString="Small effusion.", id="o")
    assert finding(NEW, radiology_report(NEW, presentedForm=html), new=["Effusion"]).severity == "none"
    by_result = radiology_report(NEW, result=[{"reference": "Observation/o"}])
    assert finding(NEW, by_result, result, new=["Effusion"]).severity == "none"


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"presentedForm": form("%PDF", "application/pdf")},
        {"conclusion": "See the report.", "presentedForm": [{"url": "Binary/gone"}]},
        {"conclusion": "See the results.", "result": [{"reference": "Observation/gone"}]},
    ],
)
def test_a_report_that_cannot_be_read_is_not_taken_for_silence(fields):
    found = finding(NEW, radiology_report(NEW, **fields), new=["Mass"])
    assert found.summary.endswith("model flags mass")
    assert "could not be read in full" in text(found)


@pytest.mark.parametrize(
    ("fields", "counts"),
    [
        ({"imagingStudy": None}, True),
        ({"imagingStudy": None, "effectiveDateTime": ago(hours=1)}, True),
        ({"imagingStudy": None, "effectiveDateTime": ago(hours=5)}, False),
        ({"imagingStudy": None, "code": {"text": "CT chest"}}, False),
        ({"imagingStudy": [{"reference": "ImagingStudy/old"}]}, False),
        ({"status": "cancelled"}, False),
        ({"status": "preliminary"}, True),
    ],
)
def test_only_this_studys_report_hides_a_label(fields, counts):
    found = finding(NEW, radiology_report(NEW, "No pneumothorax.", **fields), new=["Pneumothorax"])
    assert (found.severity == "none") is counts


def test_an_unlinked_report_that_may_be_an_earlier_films_hides_nothing():
    before = imaging_study("1.1", ago(hours=5), id="old")
    late = radiology_report(before, "No pneumothorax.", imagingStudy=None, effectiveDateTime=ago(hours=1))
    assert finding(NEW, before, late, new=["Pneumothorax"], old=[]).severity == "warning"


@pytest.mark.parametrize(
    ("report", "labels"),
    [
        ("NO PLEURAL\r\nEFFUSIONS OR PNEUMOTHORACES", {"Effusion", "Pneumothorax"}),
        ("Pulmonary oedema; hiatus hernia.", {"Edema", "Hernia"}),
        ("Right lower lobe air-space disease.", {"Consolidation", "Pneumonia", "Infiltration"}),
        ("Heart size is normal. Hyperinflated lungs.", {"Cardiomegaly", "Emphysema"}),
        ("Massive pericardial effusion. Soft tissue edema.", set()),
        ("Subcutaneous emphysema.", set()),
        ("No acute cardiopulmonary process.", set()),
        ("INDICATION: Cough. Rule out pneumonia. FINDINGS: Calcified granuloma.", {"Nodule"}),
        ("History:\nquery pneumothorax\nLeft basal atelectasis.", {"Atelectasis"}),
        ("Indication: line placed. No pneumothorax.", {"Pneumothorax"}),
    ],
)
def test_a_mention_is_a_synonym_or_a_denial_but_not_the_referrers_question(report, labels):
    assert set(mentioned([report])) == labels


def test_a_misspelt_label_in_the_settings_names_the_nearest():
    with pytest.raises(BadSetting, match="Effusion"):
        validate_site(Site({"chest-xray": FindingSettings(thresholds={"warn": ["Efusion"]})}))
