import pytest

from tests.builders import observation, patient
from tests.consultations import MARKUP, TOKEN
from tests.launches import launched
from tests.servers.scripted_fhir import ScriptedFhir
from tests.workups import KIDNEY, note


@pytest.fixture
def ehr():
    more = (note(f"Seen today. {MARKUP}"), observation("lactate", 1.1, id="lac"), patient(id="p2"))
    with ScriptedFhir(patient(), *KIDNEY, *more, token=TOKEN) as server:
        yield server


@pytest.fixture
def open_app(start_service, ehr):
    """open_app(**settings)."""
    return lambda **settings: launched(start_service(smart_client_id="app", **settings), ehr.url, token=TOKEN)
