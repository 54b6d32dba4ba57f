import multiprocessing
import os
import signal
from contextlib import closing
from itertools import count, islice

import pytest

from cds_service.cli.processes import ProcessLost, in_order

# Since Python 3.12, for the threads of pytest's own workers.
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")


def by_whom(number):
    return number, os.getpid()


def nothing():
    pass


def test_results_keep_their_order_though_a_later_one_is_done_first():
    passed = multiprocessing.get_context("fork").Event()

    def work(number):
        if number == 60:
            passed.set()
        assert number != 32 or passed.wait(60)
        return by_whom(number)

    numbers, processes = zip(*in_order(work, range(203), 3, nothing), strict=True)
    assert (list(numbers), len(set(processes))) == (list(range(203)), 4)
    assert multiprocessing.active_children() == []


@pytest.mark.parametrize(("items", "processes"), [(0, 8), (40, 8), (500, 1)])
def test_a_small_input_or_one_worker_starts_no_process(items, processes):
    results = list(in_order(by_whom, range(items), processes, pytest.fail))
    assert results == [(number, os.getpid()) for number in range(items)]


def test_it_reads_only_a_little_ahead_and_closing_it_ends_the_processes():
    endless = count()
    with closing(in_order(by_whom, endless, 2, nothing)) as results:
        assert len(list(islice(results, 300))) == 300
        assert len(multiprocessing.active_children()) == 2
    assert (next(endless) < 400, multiprocessing.active_children()) == (True, [])


def test_an_exception_comes_after_every_earlier_result():
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(in_order(lambda number: 1 / (number - 75), range(200), 2, nothing))
    assert len(seen) == 75


def test_a_killed_process_is_an_error_and_never_a_gap():
    def work(number):
        if number == 75:
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    seen = []
    with pytest.raises(ProcessLost, match="signal 9, as happens when memory runs out"):
        seen.extend(in_order(work, range(200), 2, nothing))
    assert (seen, multiprocessing.active_children()) == (list(range(len(seen))), [])
