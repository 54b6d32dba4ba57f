"""The sample EHR: a FHIR server, a SMART authorisation server and a few pages, for synthetic patients."""

from cds_service.demo.ehr import CLIENT_ID
from cds_service.demo.hospital.app import serving
from cds_service.demo.hospital.state import Hospital

__all__ = ["CLIENT_ID", "Hospital", "serving"]
