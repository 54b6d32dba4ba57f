"""What every medication rule is given, and what it answers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Literal, TypeVar

from msgspec import Struct

from agents.core.finding import SEVERITY_RANK, Evidence, Severity
from agents.core.run import Run
from agents.core.wording import capital, cite, number, quantity, when
from agents.knowledge.drugs.formulary import FORMULARY, Formulary
from agents.knowledge.drugs.tables import Drugs, plain
from agents.tools.drugs.drug import Drug
from agents.tools.drugs.kidneys import LOOK_BACK, Kidneys, kidney_function
from agents.tools.drugs.regimen import regimen
from fhir_adapter.chart import Chart
from fhir_adapter.codes import LOINC
from fhir_adapter.concepts import CONCEPTS

__all__ = ["NEEDS", "Case", "Hazard", "Sign", "Unchecked", "in_mg", "value_for", "worst"]

T = TypeVar("T")

_FORTNIGHT, _QUARTER, _YEAR = timedelta(days=14), timedelta(days=90), timedelta(days=365)
_QTC = "8636-3"
_RESULTS = {
    # factor: the concept, its look-back, and the values that count
    "high-potassium": ("potassium", timedelta(days=30), 5.5, None),
    "upper-potassium": ("potassium", _QUARTER, 5.0, None),
    "low-potassium": ("potassium", timedelta(days=30), None, 3.5),
    "low-magnesium": ("magnesium", timedelta(days=30), None, 1.6),
    "high-inr": ("inr", _FORTNIGHT, 3.51, None),
    "low-platelets": ("platelets", timedelta(days=30), None, 50),
    "low-neutrophils": ("neutrophils", timedelta(days=30), None, 1),
    "slow-pulse": ("heart-rate", timedelta(days=2), None, 50),
}
_DISEASES = {"past-bleeding": ("gut-bleeding", "brain-bleeding")}

NEEDS: dict[str, timedelta | None] = {
    **dict.fromkeys(("medications", "medication_statements", "allergies", "conditions")),
    **{concept: span for concept, span, _, _ in _RESULTS.values()},
    "potassium": _YEAR,
    "creatinine": LOOK_BACK,
    "egfr": _YEAR,
    "weight": _YEAR,
    f"{LOINC}|{_QTC}": _QUARTER,
}


class Hazard(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One thing that speaks against a drug."""

    key: str
    severity: Severity
    summary: str
    drugs: tuple[str, ...]
    """The sources of the drugs concerned, the judged one first."""
    evidence: tuple[Evidence, ...]
    advice: str = ""
    notes: tuple[str, ...] = ()
    basis: str = "US prescribing information"
    instead: tuple[str, ...] = ()
    """Ingredients that might replace the judged drug. They have not been checked yet."""


class Unchecked(Struct, frozen=True, omit_defaults=True):
    reason: str
    told: Literal["info", "warning"] | None = None


class Sign(Struct, frozen=True):
    """Something in the chart that makes a drug riskier."""

    brief: str
    evidence: tuple[Evidence, ...]


@dataclass(frozen=True, eq=False)
class Case:
    run: Run
    judged: tuple[Drug, ...]
    others: tuple[Drug, ...]
    """What the judged drugs are held against, besides one another."""
    _signs: dict[str, Sign | None] = field(default_factory=dict)
    _cited: dict[tuple[str, str, str], Evidence] = field(default_factory=dict)

    @classmethod
    def of(cls, run: Run) -> "Case":
        """On an order hook the drafts are judged, and otherwise the current drugs."""
        role = "draft" if run.request.drafts else "current"
        drugs = run.call(regimen, run)
        return cls(run, tuple(d for d in drugs if d.role == role), tuple(d for d in drugs if d.role != role))

    @property
    def chart(self) -> Chart:
        return self.run.chart

    @cached_property
    def ordering(self) -> bool:
        return any(drug.is_draft for drug in self.judged)

    @cached_property
    def formulary(self) -> Formulary:
        return self.run.use(FORMULARY)

    @cached_property
    def kidneys(self) -> Kidneys:
        return self.run.call(kidney_function, self.run)

    @cached_property
    def taken(self) -> tuple[Drug, ...]:
        """All that the patient would be taking."""
        return tuple(d for d in (*self.judged, *self.others) if d.role not in ("held", "stopped"))

    def sources_of(self, name: str) -> list[Drug]:
        """Those that are taken, and bring this ingredient into the blood."""
        return self._systemic_by_name.get(name, [])

    def judged_among(self, drugs: Drugs, *, local: bool = False) -> list[tuple[Drug, str]]:
        """Each judged drug with each of its ingredients that is listed."""
        by_name = self._judged_by_name
        if drugs.isdisjoint(by_name):
            return []
        names = sorted(drugs.intersection(by_name))
        return [(drug, name) for name in names for drug in by_name[name] if drug.systemic or local]

    def cite(self, drug: Drug) -> Evidence:
        key = drug.source, drug.name, drug.role
        if key not in self._cited:
            self._cited[key] = self._citation(drug)
        return self._cited[key]

    def _citation(self, drug: Drug) -> Evidence:
        if drug.role == "stopped" and drug.end:
            return Evidence(drug.source, f"{drug.name}: stopped {when(self.chart, drug.end)}")
        state = "draft order" if drug.is_draft else "on hold" if drug.role == "held" else "current"
        if drug.start and drug.role == "current":
            state += f", recorded {when(self.chart, drug.start)}"
        return Evidence(drug.source, f"{drug.name}: {state}")

    def sign(self, name: str) -> Sign | None:
        """A Factor, or one of the tables' conditions, if the chart shows it."""
        if name not in self._signs:
            self._signs[name] = (
                self._result(name) if name in _RESULTS else self._state(name) or self._disease(name)
            )
        return self._signs[name]

    @cached_property
    def _judged_by_name(self) -> dict[str, list[Drug]]:
        return _by_name(self.judged)

    @cached_property
    def _systemic_by_name(self) -> dict[str, list[Drug]]:
        return _by_name(drug for drug in self.taken if drug.systemic)

    def _result(self, name: str) -> Sign | None:
        concept, span, least, below = _RESULTS[name]
        result = self.chart.latest(concept, span)
        if result and (result.is_at_least(least) if least else result.is_below(below or 0)):
            label = CONCEPTS[concept].label
            brief = f"{label if label.isupper() else label.lower()} {quantity(result)}"
            return Sign(brief, (cite(self.chart, result),))
        return None

    def _state(self, name: str) -> Sign | None:
        chart = self.chart
        if name == "old-age" and (age := chart.age()) and age >= 75:
            return Sign(f"age {int(age)}", (Evidence(chart.patient.source),))
        if name == "under-12" and (age := chart.age()) is not None and age < 12:
            return Sign("age under 12", (Evidence(chart.patient.source),))
        if name == "no-potassium" and not chart.latest("potassium", _YEAR):
            return Sign("no potassium result was seen", ())
        if name in ("poor-kidneys", "reduced-kidneys"):
            kidneys = self.kidneys
            if kidneys.state in ("dialysis", "rising"):
                return Sign(
                    "on dialysis" if kidneys.state == "dialysis" else "creatinine is rising", kidneys.evidence
                )
            if kidneys.state == "unknown":
                return self.sign("kidney-failure")
            if kidneys.egfr is not None and kidneys.egfr < (30 if name == "poor-kidneys" else 60):
                return Sign(f"eGFR {int(kidneys.egfr)}", kidneys.evidence[:1])
        if name == "long-qt":
            for item in [o for o in chart.observations if o.code.has(LOINC, _QTC) and o.number][-1:]:
                ms = (item.number or 0) * (1000 if item.unit == "s" else 1)
                if ms >= 500 and item.time and chart.as_of - item.time <= _QUARTER:
                    return Sign(
                        f"QTc {ms:.0f} ms",
                        (Evidence(item.source, f"QTc {ms:.0f} ms, {when(chart, item.time)}"),),
                    )
        return None

    def _disease(self, name: str) -> Sign | None:
        known = self.formulary.tables.conditions
        for disease in (known[key] for key in _DISEASES.get(name, (name,)) if key in known):
            for condition in reversed(self.chart.conditions):
                counts = (condition.active or disease.ever) and condition.verification not in (
                    "refuted",
                    "differential",
                )
                if counts and disease.is_meant_by(condition.code):
                    label = condition.code.label.removesuffix(" (disorder)").removesuffix(" (finding)")
                    label = (
                        label if plain(label) != plain(condition.code.first_code) else name.replace("-", " ")
                    )
                    past = "" if condition.active else "past "
                    brief = past + (label[:1].lower() + label[1:] if label[1:2].islower() else label)[:60]
                    return Sign(brief, (Evidence(condition.source, capital(past + label[:100])),))
        return None


def _by_name(drugs: Iterable[Drug]) -> dict[str, list[Drug]]:
    index: dict[str, list[Drug]] = {}
    for drug in drugs:
        for name in drug.names:
            index.setdefault(name, []).append(drug)
    return index


def value_for(table: Mapping[Drugs, T], name: str) -> T | None:
    """A later key overrules an earlier one."""
    values = [value for drugs, value in table.items() if name in drugs]
    return values[-1] if values else None


def worst(severities: Iterable[Severity]) -> Severity:
    return max(severities, key=SEVERITY_RANK.__getitem__)


def in_mg(amount: float) -> str:
    return f"{amount:,.0f} mg" if amount >= 100 else f"{number(amount, 3 if amount < 1 else 1)} mg"
