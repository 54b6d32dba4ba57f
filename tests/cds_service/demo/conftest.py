from tests.cds_service.smart.conftest import templates_compiled_once

__all__ = ["templates_compiled_once"]
