"""Tolerant views of FHIR R4 resources: just the fields that are read, and every one optional.

Full validation would cost about a hundred times more, and refuses data that real EHRs send.
"""

from typing import Annotated, Any

import msgspec
from msgspec import Raw, Struct, field

Finite = Annotated[float, msgspec.Meta(ge=-1e300, le=1e300)]


class View(Struct, rename="camel", gc=False):
    pass


class Value(Struct, frozen=True, rename="camel", gc=False):
    """A view that can be a dictionary key, so that what recurs is interpreted once."""


class Coding(Value, frozen=True):
    system: str | None = None
    code: str | None = None
    display: str | None = None


class CodeableConcept(Value, frozen=True):
    coding: tuple[Coding, ...] = ()
    text: str | None = None


class LooseCoding(Coding, frozen=True):
    """A Coding where some servers send a CodeableConcept."""

    coding: tuple[Coding, ...] = ()


class Identifier(Value, frozen=True):
    system: str | None = None
    value: str | None = None


class Reference(Value, frozen=True):
    reference: str | None = None
    identifier: Identifier | None = None
    display: str | None = None


class Period(View):
    start: str | None = None
    end: str | None = None


class Quantity(View):
    value: float | str | None = None
    comparator: str | None = None
    unit: str | None = None
    code: str | None = None


class Annotation(Value, frozen=True):
    text: str | None = None


class Attachment(View):
    content_type: str | None = None
    data: str | None = None
    url: str | None = None
    title: str | None = None


class Repeat(View):
    count: Finite | None = None
    frequency: Finite | None = None
    frequency_max: Finite | None = None
    day_of_week: tuple[str, ...] = ()
    time_of_day: tuple[str, ...] = ()
    when: tuple[str, ...] = ()
    period: Finite | None = None
    period_unit: str | None = None
    bounds_period: Period | None = None


class Timing(View):
    event: tuple[str, ...] = ()
    repeat: Repeat | None = None
    code: CodeableConcept | None = None


class Meta(View):
    version_id: str | None = None
    last_updated: str | None = None


class Resource(View, tag_field="resourceType", tag=True):
    id: str | None = None
    meta: Meta | None = None
    contained: tuple[Raw, ...] = ()
    unread: tuple[str, ...] = field(default=(), name=" unread")
    """The fields that were given and could not be read. It is no part of FHIR."""


class Clinical(Resource):
    """A resource about one patient."""

    subject: Reference | None = None
    patient: Reference | None = None
    encounter: Reference | None = None
    status: str | None = None


class HumanName(View):
    use: str | None = None
    text: str | None = None
    family: str | tuple[str, ...] | None = None
    given: tuple[str, ...] = ()


class PatientLink(View):
    other: Reference | None = None
    type: str | None = None


class PatientIdentifier(View):
    system: str | None = None
    value: str | None = None
    use: Raw = Raw()
    type: Raw = Raw()
    period: Raw = Raw()
    """These three are left as JSON, so that a flaw in one does not cost the identifier."""


class Patient(Resource):
    identifier: tuple[PatientIdentifier, ...] = ()
    name: tuple[HumanName, ...] = ()
    gender: str | None = None
    birth_date: str | None = None
    deceased_boolean: bool | None = None
    deceased_date_time: str | None = None
    link: tuple[PatientLink, ...] = ()
    extension: Raw = Raw()
    """Left as JSON: only an evaluation reads it, for race."""


class Location(Resource):
    name: str | None = None
    type: tuple[CodeableConcept, ...] = ()
    part_of: Reference | None = None


class EncounterLocation(View):
    location: Reference | None = None
    status: str | None = None
    physical_type: CodeableConcept | None = None
    period: Period | None = None


class EncounterDiagnosis(View):
    condition: Reference | None = None
    use: CodeableConcept | None = None


class Encounter(Clinical):
    class_: LooseCoding | None = field(default=None, name="class")
    type: tuple[CodeableConcept, ...] = ()
    service_type: CodeableConcept | None = None
    period: Period | None = None
    location: tuple[EncounterLocation, ...] = ()
    part_of: Reference | None = None
    reason_code: tuple[CodeableConcept, ...] = ()
    reason_reference: tuple[Reference, ...] = ()
    diagnosis: tuple[EncounterDiagnosis, ...] = ()


class ReferenceRange(View):
    low: Quantity | None = None
    high: Quantity | None = None


class ValueRatio(View):
    numerator: Quantity | None = None
    denominator: Quantity | None = None


class Component(View):
    code_json: Raw = field(default=Raw(), name="code")
    value_quantity: Quantity | None = None
    value_range: ReferenceRange | None = None
    value_ratio: ValueRatio | None = None
    value_codeable_concept: CodeableConcept | None = None
    value_string: str | None = None
    value_integer: Finite | None = None
    value_boolean: bool | None = None
    value_date_time: str | None = None
    data_absent_reason: CodeableConcept | None = None
    interpretation: tuple[CodeableConcept, ...] = ()
    reference_range: Raw = Raw()


class Observation(Clinical):
    category: Raw = Raw()  # seldom needed, so decoded on demand, like reference ranges
    code_json: Raw = field(default=Raw(), name="code")  # a few recur, and each is decoded once
    effective_date_time: str | None = None
    effective_instant: str | None = None
    effective_period: Period | None = None
    effective_timing: Timing | None = None
    issued: str | None = None
    value_quantity: Quantity | None = None
    value_range: ReferenceRange | None = None
    value_ratio: ValueRatio | None = None
    value_codeable_concept: CodeableConcept | None = None
    value_string: str | None = None
    value_integer: Finite | None = None
    value_boolean: bool | None = None
    value_date_time: str | None = None
    data_absent_reason: CodeableConcept | None = None
    interpretation: tuple[CodeableConcept, ...] = ()
    reference_range: Raw = Raw()
    note: tuple[Annotation, ...] = ()
    specimen: Reference | None = None
    based_on: tuple[Reference, ...] = ()
    has_member: tuple[Reference, ...] = ()
    derived_from: tuple[Reference, ...] = ()
    component: tuple[Component, ...] = ()


class Specimen(Resource):
    type: CodeableConcept | None = None
    condition: tuple[CodeableConcept, ...] = ()
    note: tuple[Annotation, ...] = ()


class Condition(Clinical):
    clinical_status: CodeableConcept | str | None = None
    verification_status: CodeableConcept | str | None = None
    category: tuple[CodeableConcept, ...] = ()
    code: CodeableConcept | None = None
    onset_date_time: str | None = None
    onset_period: Period | None = None
    abatement_date_time: str | None = None
    abatement_period: Period | None = None
    abatement_string: str | None = None
    abatement_age: Quantity | None = None
    recorded_date: str | None = None


class Procedure(Clinical):
    category: CodeableConcept | None = None
    code: CodeableConcept | None = None
    performed_date_time: str | None = None
    performed_period: Period | None = None


class ServiceRequest(Clinical):
    intent: str | None = None
    category: tuple[CodeableConcept, ...] = ()
    code: CodeableConcept | None = None
    do_not_perform: bool | None = None
    authored_on: str | None = None
    occurrence_date_time: str | None = None
    occurrence_period: Period | None = None


class DiagnosticReport(Clinical):
    category: tuple[CodeableConcept, ...] = ()
    code: CodeableConcept | None = None
    effective_date_time: str | None = None
    effective_period: Period | None = None
    issued: str | None = None
    based_on: tuple[Reference, ...] = ()
    result: tuple[Reference, ...] = ()
    imaging_study: tuple[Reference, ...] = ()
    conclusion: str | None = None
    presented_form: tuple[Attachment, ...] = ()


class DocumentContent(View):
    attachment: Attachment | None = None


class DocumentContext(View):
    period: Period | None = None


class DocumentReference(Clinical):
    doc_status: str | None = None
    type: CodeableConcept | None = None
    date: str | None = None
    description: str | None = None
    content: tuple[DocumentContent, ...] = ()
    context: DocumentContext | None = None


class Binary(Resource):
    content_type: str | None = None
    data: str | None = None


class Endpoint(Resource):
    status: str | None = None
    connection_type: LooseCoding | None = None
    address: str | None = None


class Instance(View):
    uid: str | None = None


class Series(View):
    uid: str | None = None
    modality: LooseCoding | None = None
    body_site: LooseCoding | None = None
    description: str | None = None
    endpoint: tuple[Reference, ...] = ()
    instance: tuple[Instance, ...] = ()


class ImagingStudy(Clinical):
    identifier: tuple[Identifier, ...] = ()
    modality: tuple[LooseCoding, ...] = ()
    started: str | None = None
    description: str | None = None
    endpoint: tuple[Reference, ...] = ()
    series: tuple[Series, ...] = ()


class Reaction(View):
    substance: CodeableConcept | None = None
    manifestation: tuple[CodeableConcept, ...] = ()
    severity: str | None = None


class AllergyIntolerance(Clinical):
    clinical_status: CodeableConcept | str | None = None
    verification_status: CodeableConcept | str | None = None
    criticality: str | None = None
    type: str | CodeableConcept | None = None
    category: tuple[str, ...] = ()
    code: CodeableConcept | None = None
    recorded_date: str | None = None
    reaction: tuple[Reaction, ...] = ()


class Ingredient(View):
    item_codeable_concept: CodeableConcept | None = None
    item_reference: Reference | None = None


class Medication(Resource):
    code: CodeableConcept | None = None
    identifier: tuple[Identifier, ...] = ()
    form: CodeableConcept | None = None
    ingredient: tuple[Ingredient, ...] = ()


class QuantityRange(View):
    high: Quantity | None = None


class Ratio(View):
    numerator: Quantity | None = None
    denominator: Quantity | None = None


class DoseAndRate(View):
    dose_quantity: Quantity | None = None
    dose_range: QuantityRange | None = None


class Dosage(DoseAndRate):
    """STU3 had the dose here, and not under doseAndRate."""

    sequence: int | None = None
    max_dose_per_period: Ratio | None = None
    patient_instruction: str | None = None
    text: str | None = None
    route: CodeableConcept | None = None
    timing: Timing | None = None
    as_needed_boolean: bool | None = None
    as_needed_codeable_concept: CodeableConcept | None = None
    dose_and_rate: tuple[DoseAndRate, ...] = ()
    dose: Quantity | None = None


class MedicationUse(Clinical):
    intent: str | None = None
    medication_codeable_concept: CodeableConcept | None = None
    medication_reference: Reference | None = None
    context: Reference | None = None
    authored_on: str | None = None
    date_asserted: str | None = None
    when_handed_over: str | None = None
    effective_date_time: str | None = None
    effective_period: Period | None = None
    dosage_instruction: tuple[Dosage, ...] = ()
    dosage: tuple[Dosage, ...] | Dosage = ()


class MedicationRequest(MedicationUse):
    prior_prescription: Reference | None = None
    do_not_perform: bool | None = None


class MedicationStatement(MedicationUse):
    pass


class MedicationAdministration(MedicationUse):
    pass


class MedicationDispense(MedicationUse):
    pass


class Issue(View):
    severity: str | None = None
    code: str | None = None
    details: CodeableConcept | None = None


class OperationOutcome(Resource):
    issue: tuple[Issue, ...] = ()


class Link(View):
    relation: str | None = None
    url: str | None = None


class Entry(View):
    full_url: str | None = None
    resource: Raw = Raw()


class Response(View):
    status: Any = None


class LooseEntry(View):
    """An entry that could not be read in one go, or has no resource."""

    full_url: Any = None
    resource_type: Any = None
    resource: Raw = Raw()
    request: Any = None
    response: Response | None = None


class Bundle(Resource):
    """Its entries stay undecoded, so that a malformed one costs only itself."""

    type: str | None = None
    total: int | None = None
    link: tuple[Link, ...] = ()
    entry: tuple[Raw, ...] = ()


AnyResource = (
    Observation
    | Patient
    | Encounter
    | Location
    | Specimen
    | Condition
    | Procedure
    | ServiceRequest
    | DiagnosticReport
    | DocumentReference
    | Binary
    | Endpoint
    | ImagingStudy
    | AllergyIntolerance
    | Medication
    | MedicationRequest
    | MedicationStatement
    | MedicationAdministration
    | MedicationDispense
    | OperationOutcome
    | Bundle
)


class WholeEntry(View):
    """A well-formed entry, read in one go."""

    resource: AnyResource
    full_url: str | None = None


class WholeBundle(Bundle, tag="Bundle"):
    """One whose entries are all well formed, read in one go."""

    entry: tuple[WholeEntry, ...] = ()  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.type == "batch-response":
            raise ValueError("Its entries have a status of their own, which this view would lose.")
