"""An EHR's key set and SMART configuration may come gzipped. Twice gzipped, one piece may be gigabytes."""

import gzip
import threading

import pytest

from cds_service.hooks.key_sets import KeySet, KeysUnavailable
from cds_service.settings import Ehr
from cds_service.smart.discovery import call
from cds_service.smart.stops import Stop
from tests.servers.scripted_web import ScriptedWeb

KEYS = b'{"keys": [{"kid": "one"}]}'


@pytest.fixture(scope="module")
def url():
    with ScriptedWeb() as server:
        server.routes = {
            "/once": (200, gzip.compress(KEYS), {"Content-Encoding": "gzip"}),
            "/twice": (200, gzip.compress(gzip.compress(KEYS)), {"Content-Encoding": "gzip, gzip"}),
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.url
        server.shutdown()


def keys_at(url):
    return KeySet(Ehr(name="e", issuer="i", jwks_url=url)).read()


def test_a_key_set_is_unpacked_once_but_not_twice(url):
    assert keys_at(f"{url}/once") == [{"kid": "one"}]
    with pytest.raises(KeysUnavailable, match="not with gzip alone"):
        keys_at(f"{url}/twice")


def test_an_authorisation_servers_answer_is_unpacked_once_but_not_twice(url):
    assert call("GET", f"{url}/once") == (200, KEYS)
    with pytest.raises(Stop, match="not with gzip alone"):
        call("GET", f"{url}/twice")
