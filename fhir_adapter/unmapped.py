"""Which of a site's Observation codes and units Chartside cannot read, and how often each occurs."""

import random
import statistics
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from msgspec import Struct

from fhir_adapter import resources as fhir
from fhir_adapter.chart import Chart
from fhir_adapter.codes import LOINC, SNOMED, Code, Coded, canonical_system
from fhir_adapter.concepts import MEANINGS
from fhir_adapter.reader import Conventions, build_chart
from fhir_adapter.records import Records
from fhir_adapter.timeline import SetAside
from fhir_adapter.values import code_of

__all__ = ["END_OF_TIME", "Kind", "Survey", "Unmapped", "Usage"]

END_OF_TIME = datetime(9000, 1, 1, tzinfo=UTC)
"""As of this every result is visible, also where dates were shifted to hide who it is."""

Kind = Literal["local", "unit", "impossible", "uncoded", "standard"]
"""A local code; a known test whose unit cannot be converted, or whose values no person can have;
a test named only in words; a standard code that no rule uses."""

_KIND_OF_REASON: dict[str, Kind] = {"bad-unit": "unit", "no-unit": "unit", "impossible": "impossible"}
_SAMPLE = 1001


class Usage(Struct, frozen=True, omit_defaults=True):
    unit: str
    count: int
    typical: float | None = None
    """The median, of a sample where there are over a thousand."""


class Unmapped(Struct, frozen=True, omit_defaults=True):
    kind: Kind
    system: str
    code: str
    display: str
    count: int
    patients: int
    units: tuple[Usage, ...]
    """Of its numeric results, commonest first."""
    concept: str | None = None


class _Key(NamedTuple):
    kind: Kind
    system: str
    code: str
    concept: str | None = None
    words: str = ""


@dataclass
class _Tally:
    display: str = ""
    count: int = 0
    patients: int = 0
    last_patient: int = -1
    units: Counter[str] = field(default_factory=Counter)
    samples: dict[str, list[float]] = field(default_factory=dict)


class Survey:
    """Takes one patient at a time. `used` are the codes that rules read beside the concepts."""

    def __init__(self, conventions: Conventions, used: Collection[tuple[str, str]] = ()) -> None:
        self.patients = 0
        self.read = 0
        """Results that a rule can use."""
        self.otherwise_unusable = 0
        """Results that no code map can mend: without a value or a date, retracted, of another specimen."""
        self._conventions, self._used = conventions, used
        self._tallies: dict[_Key, _Tally] = {}
        self._random = random.Random(0)

    @property
    def results(self) -> int:
        return self.read + self.otherwise_unusable + sum(tally.count for tally in self._tallies.values())

    def add(self, records: Records, patient_id: str | None) -> None:
        chart = build_chart(records, END_OF_TIME, patient_id=patient_id, conventions=self._conventions)
        self.patients += 1
        self.read += sum("summed" not in m.tags for series in chart.measurements.values() for m in series)
        self._add_unknown(chart)
        for item in chart.set_aside:
            if (kind := _KIND_OF_REASON.get(item.reason)) and (code := self._code_of(item, records)):
                key = _Key(kind, code.system, code.code, item.concept)
                self._count(key, code.display, item.reported_unit, item.reported)
            elif item.source.startswith("Observation") and item.reason != "other-patient":
                self.otherwise_unusable += 1

    def unmapped(self) -> list[Unmapped]:
        """Commonest first."""
        found = [
            Unmapped(
                key.kind,
                key.system,
                key.code,
                tally.display,
                tally.count,
                tally.patients,
                tuple(Usage(u, n, _typical(tally.samples[u])) for u, n in tally.units.most_common()),
                key.concept,
            )
            for key, tally in self._tallies.items()
        ]
        return sorted(found, key=lambda item: (-item.count, item.system, item.code, item.display))

    def _add_unknown(self, chart: Chart) -> None:
        for observation in chart.observations:
            named = observation.code
            pairs = [(code.system, code.code) for code in named.codes]
            if any(pair in MEANINGS for pair in pairs):
                continue  # still awaited, or in words and so counted among what was set aside
            if any(pair in self._used for pair in pairs):
                self.read += 1
            else:
                self._count(_key_of(named), named.label, observation.unit, observation.number)

    def _code_of(self, item: SetAside, records: Records) -> Code | None:
        """The code under which a result came, for a row of the code map."""
        for code in _codes(records.versions[item.source][-1]):
            target = self._conventions.code_map.translate(code.system, code.code) or code
            meaning = MEANINGS.get((code.system, code.code)) or MEANINGS.get((target.system, target.code))
            if meaning and meaning.concept.name == item.concept:
                return Code(code.system, code.code, code.display or meaning.concept.label)
        return None

    def _count(self, key: _Key, display: str, unit: str, number: float | None) -> None:
        tally = self._tallies.get(key) or self._tallies.setdefault(key, _Tally(display))
        tally.count += 1
        tally.patients += tally.last_patient != self.patients
        tally.last_patient = self.patients
        if number is not None:
            unit = unit.strip()
            tally.units[unit] += 1
            sample = tally.samples.setdefault(unit, [])
            if len(sample) < _SAMPLE:
                sample.append(number)
            elif (place := self._random.randrange(tally.units[unit])) < _SAMPLE:
                sample[place] = number


def _typical(sample: list[float]) -> float:
    return float(f"{statistics.median_low(sample):.4g}")


def _key_of(named: Coded) -> _Key:
    codes = [code for code in named.codes if code.code]
    if standard := [code for code in codes if code.system in (LOINC, SNOMED)]:
        return _Key("standard", standard[0].system, standard[0].code)
    return (
        _Key("local", codes[0].system, codes[0].code) if codes else _Key("uncoded", "", "", None, named.label)
    )


def _codes(resource: fhir.Resource) -> Iterator[Code]:
    if isinstance(resource, fhir.Observation):
        for named in filter(None, (code_of(resource), *map(code_of, resource.component))):
            for coding in named.coding:
                display = named.text or coding.display or ""
                yield Code(canonical_system(coding.system), (coding.code or "").strip(), display.strip())
