"""A job whose database goes away for a moment, just as it ends."""

import pytest

from cds_service.store import StoreUnavailable
from cds_service.store.jobs import JobStore
from tests.servers.scripted_llm import raw
from tests.service import hook, ids
from tests.workups import HIGH, KIDNEY, answer


@pytest.fixture
def service(start_service, llm, monkeypatch):
    finish = JobStore.finish

    def fail_once(*_):
        monkeypatch.setattr(JobStore, "finish", finish)
        raise StoreUnavailable

    monkeypatch.setattr(JobStore, "finish", fail_once)
    service = start_service(llm=llm.settings())
    service.cards(hook(*KIDNEY))
    return service


def test_its_result_is_held_and_the_work_is_not_done_again(service, llm):
    llm.script(answer(claims=[HIGH]))
    service.work()
    assert ids(service.cards(hook(*KIDNEY)))[-1] == "workup"


def test_a_failure_in_the_outage_is_not_held_against_the_job(service, llm):
    llm.script(raw(401))
    service.work()
    assert ids(service.cards(hook(*KIDNEY)))[-1] == "pending"
    llm.script(answer(claims=[HIGH]))
    service.work()
    assert ids(service.cards(hook(*KIDNEY)))[-1] == "workup"
