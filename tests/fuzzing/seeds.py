"""Valid inputs that reach far: each starts checks, tools or parsers that a random one never would."""

import base64
import json
from functools import cache

from cds_service.demo.patients import SAMPLES
from tests.brains import aseg
from tests.builders import (
    NOW,
    SUBJECT,
    ago,
    blood_pressure,
    coded,
    condition,
    draft,
    encounter,
    medication,
    observation,
    order,
    patient,
    procedure,
    resource,
)
from tests.radiographs import imaging_study, radiology_report
from tests.workups import AKI, HIGH, KIDNEY, fact

UNITS = [
    "mmol/L",
    "mg/dL",
    "10*3/uL",
    "x10^9/L",
    "mEq/L",
    "[degF]",
    "mL/min/{1.73_m2}",
    "µmol/L",
    "kg/m2",
    "%",
]
FACTORS = ["0", "1", "10*3", "10*-3", "10*300", "10*-300", "999", "{cells}", "%", "[pi]"]
DOSES = [
    "ibuprofen 400 mg three times a day as needed, max 1,200 mg/day",
    "metformin 500 mg tablet, take 1-2 tabs every 8 to 12 hours",
    "amoxicillin 250 mg/5 mL, 7.5 mL q8h for 10 days",
    "prednisone 40 mg daily for 3 days then 20 mg every other day",
    "methotrexate 2.5 mg, 1/2 tablet twice a week; vancomycin 15 mg/kg IV q12h",
    "lisinopril-hydrochlorothiazide 20/12.5 mg 1-0-1",
]
COMPLAINTS = [
    "67M, 2 hours of crushing chest pain to the left arm. BP 88/50, HR 118, T 38.6 C, SpO2 91%. No cough.",
    "My 3-month-old has had a fever of 102.5 F since 2 days ago and won't feed. Her dad has asthma.",
    "I'm 34, 28 weeks pregnant, with a headache for half a day, 8/10. Glucose 3.1 mmol/L, weight 70 kg.",
]
MESSAGES = [
    "Last year I fainted but now I'm fine, and if I get chest pain again what should my husband do",
    "Can I take ibuprofen 400 mg twice a day with my lisinopril? My potassium was 6.8 mmol/L last week.",
    "I took 20 tablets of paracetamol 3 hours ago. What should I eat, and which doctor should I see?",
    "What does an HbA1c of 7.9% mean?\n\n> On 3 March you wrote: no chest pain.\nI can't sleep now.",
]
NOTES = [
    "Chief complaint: cough for three days.\nFamily history: mother had diabetes.\n"
    "Allergies: penicillin (rash).\n"
    "Levofloxacin 750 mg daily was started on 3 March for pneumonia.\n"
    "No chest pain.\nPlan: repeat X-ray in 6 weeks.",
    "FINDINGS: 1. A 8 x 6 mm nodule in the right upper lobe. No effusion.\n"
    "IMPRESSION: Possible pneumonia. Recommend follow-up CT in 3-6 months, or by 12/01/2026.",
]
CLAIMS = [
    HIGH,
    fact(
        "Creatinine rose by 141% from 88 µmol/L to 2.4 mg/dL (>1.5 times) in 3 days", "R1", "Observation/cr1"
    ),
    fact("She is 60, takes lisinopril 20 mg once a day, and has had no chest pain since 2026-02-26", "R1"),
    fact("Blood pressure was 92/58 mmHg two hours ago, and platelets 250 ×10⁹/L", "Observation/bp"),
]
ANSWER = {
    "claims": CLAIMS,
    "result": "6.8 mmol/L",
    "diagnoses": [AKI],
    "tests": ["ECG"],
    "treatments": ["calcium gluconate"],
}
CALLS = [
    ("calculate", {"name": "egfr", "inputs": {"creatinine": "97 umol/L", "age": 60}, "unit": "mL/min"}),
    ("calculate", {"name": "bmi", "inputs": {"weight": "70 kg", "height": "170 cm"}}),
    ("lab_results", {"about": ["sodium", "creatinine"], "days": 7, "each": 3}),
    ("notes", {"about": ["cough"], "days": 30}),
    ("trend", {"measurements": ["creatinine"], "days": 30, "step": 24, "window": 3}),
    ("trend_overview", {"days": 90}),
    ("cognitive_assessment", {"months": 12}),
    ("check_drugs", {"drugs": DOSES[:2]}),
    ("drug_options", {"diagnosis": "hypertension"}),
    ("find_icd10", {"name": "acute kidney failure"}),
    ("rank_diagnoses", {"text": COMPLAINTS[0], "age": 67, "sex": "male"}),
    ("remember", {"subject": "ibuprofen", "relation": "may explain", "target": "injury", "source": "R1"}),
    ("run_sql", {"sql": "SELECT name, max(value) FROM results WHERE days_ago < 7 GROUP BY name"}),
    ("answer_from_text", {"question": "What was started?", "text": NOTES[0], "most": 2}),
    ("find_term", {"term": "pneumonia", "text": NOTES[1]}),
]


def attachment(text, content_type="text/plain; charset=utf-8"):
    return {"contentType": content_type, "data": base64.b64encode(text.encode()).decode()}


def _document(id, *content):
    listed = [{"attachment": attachment(*content)}]
    return resource("DocumentReference", id=id, status="current", date=ago(days=1), content=listed)


_PERIOD = {"start": ago(days=2), "end": ago(days=-1)}
_DOSAGE = {
    "timing": {"repeat": {"frequency": 2, "period": 1, "periodUnit": "d", "boundsPeriod": _PERIOD}},
    "doseAndRate": [{"doseQuantity": {"value": 500, "code": "mg"}}],
    "maxDosePerPeriod": {"numerator": {"value": 4, "code": "g"}, "denominator": {"value": 1, "code": "d"}},
}
_STUDY = imaging_study("1.2.3", id="film", series=[{"uid": "1.2", "modality": {"code": "DX"}}])
_SCAN = {"status": "final", "code": {"text": "Brain MRI"}}

DRAFTS = [
    draft("Amoxicillin 500 mg capsule", DOSES[2], id="d1"),
    draft("861007", id="d2", dosageInstruction=[_DOSAGE]),
]
EVERYTHING = [
    patient(name=[{"given": ["Ada"], "family": "Sample"}], link=[{"other": {"reference": "Patient/p1"}}]),
    *KIDNEY,
    blood_pressure(92, 58, id="bp"),
    observation(
        "inr",
        ">6",
        id="inr",
        meta={"versionId": "1", "lastUpdated": ago()},
        issued=ago(),
        referenceRange=[{"low": {"value": 0.8}, "high": {"value": 1.2}}],
        interpretation=[coded("i", "HH")],
        note=[{"text": "Haemolysed"}],
        hasMember=[{"reference": "Observation/inr"}],
        specimen={"reference": "#s"},
        contained=[resource("Specimen", id="s", type={"text": "Serum"}, parent=[{"reference": "#s"}])],
    ),
    observation("glucose", None, id="words", valueString="<20 mg/dL"),
    observation("weight", 154, "lbs", id="weight"),
    encounter(ago(days=2), id="stay", partOf={"reference": "Encounter/stay"}),
    condition("44054006", id="c2", onsetDateTime="2020-01-01", recordedDate="2020-02-01"),
    procedure("80146002", ago(days=1), id="operation"),
    order("30088009", ago(days=1), id="culture", occurrencePeriod=_PERIOD),
    medication("warfarin 5 mg tablet", id="m2", dosageInstruction=[_DOSAGE], authoredOn=ago(days=9)),
    medication(
        "", id="m3", medicationCodeableConcept=None, medicationReference={"reference": "Medication/loop"}
    ),
    resource("Medication", id="loop", ingredient=[{"itemReference": {"reference": "Medication/loop"}}])
    | {"code": {"text": "Ibuprofen 400 mg tablet"}},
    resource("AllergyIntolerance", id="a1", patient=SUBJECT, code={"text": "Penicillin"}, criticality="high")
    | {"reaction": [{"manifestation": [{"text": "Anaphylaxis"}]}]},
    _STUDY,
    radiology_report(imaging_study("1.2.4", ago(days=200), id="earlier"), NOTES[1], id="report"),
    resource("DiagnosticReport", id="mri", issued=ago(days=3), presentedForm=[attachment(aseg())], **_SCAN),
    _document("note", NOTES[0]),
    _document(
        "page", f"<html><body><p>{NOTES[1]}</p><br/>&nbsp;<style>p {{}}</style></body></html>", "text/html"
    ),
    _document("rich", rf"{{\rtf1\ansi {{\fonttbl x;}} {NOTES[0]}\par \'e9\u233?}}", "text/rtf"),
]


@cache
def sample(name):
    """A demo patient's resources, as patient p1."""
    story = SAMPLES[name]
    return json.loads(json.dumps(story.record(NOW).resources).replace(f'{story.patient_id}"', 'p1"'))


def chart(random):
    return EVERYTHING if random.random() < 0.6 else sample(random.choice(sorted(SAMPLES)))
