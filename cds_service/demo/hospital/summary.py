"""What the sample EHR shows of a patient."""

from typing import NamedTuple

from cds_service.demo.hospital.state import Hospital


class Person(NamedTuple):
    id: str
    name: str


def people(hospital: Hospital) -> list[Person]:
    return [Person(p["id"], p["id"]) for p in hospital.records.patients()]
