import threading

import pytest

from cds_service.turns import Turns
from tests.servers.chartside import eventually


def queue_up(turns, tenants, served):
    """Each joins the queue before the next one is started."""

    def take(number, tenant):
        with turns.taken(tenant):
            served.append(f"{tenant}{number}")

    threads = [threading.Thread(target=take, args=each) for each in enumerate(tenants, 1)]
    for waiting, thread in enumerate(threads, 1):
        thread.start()
        eventually(lambda waiting=waiting: sum(map(len, turns._waiting.values())) == waiting)
    return threads


def test_a_tenants_hooks_go_in_order_and_another_tenant_does_not_wait_for_them_all():
    turns, served = Turns(longest_seconds=600), []
    with turns.taken("a"):
        threads = queue_up(turns, "aaab", served)
        assert served == []
    for thread in threads:
        thread.join()
    assert served == ["a1", "b4", "a2", "a3"]


def test_a_turn_that_drags_on_holds_nobody_up():
    turns = Turns(longest_seconds=0.01)
    with turns.taken("a"), turns.taken("a"), turns.taken("b"):
        assert not turns._waiting


def test_a_hook_that_fails_gives_up_its_turn():
    turns = Turns(longest_seconds=600)
    with pytest.raises(ZeroDivisionError), turns.taken("a"):
        raise ZeroDivisionError
    assert turns._holder is None
