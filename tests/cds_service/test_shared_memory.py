import os
import time

import pytest

from cds_service.shared_memory import Levels


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_another_process_counts_for_the_lowest_level_until_it_falls_silent(monkeypatch):
    levels = Levels(lasting_seconds=600)
    levels.set(5)
    if (child := os.fork()) == 0:
        levels.set(1)
        os._exit(0)
    os.waitpid(child, 0)
    assert levels.lowest() == 1
    later = time.monotonic() + 601
    monkeypatch.setattr(time, "monotonic", lambda: later)
    levels.set(4)
    assert levels.lowest() == 4
