"""What an operator can set. docs/configure/README.md describes each."""

from cds_service.settings.fields import origin
from cds_service.settings.installation import QUEUES, Jobs, Settings
from cds_service.settings.services import Imaging, Llm
from cds_service.settings.site import LOCAL, DicomwebServer, Ehr, RateLimits, SiteOptions

__all__ = [
    "LOCAL",
    "QUEUES",
    "DicomwebServer",
    "Ehr",
    "Imaging",
    "Jobs",
    "Llm",
    "RateLimits",
    "Settings",
    "SiteOptions",
    "origin",
]
