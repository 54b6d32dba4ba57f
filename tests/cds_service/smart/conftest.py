from tests.cds_service.smart.clinic import open_clinic, reader

__all__ = ["open_clinic", "reader"]
