"""The first few inputs of each fuzz target. benchmarks/fuzz.py runs the rest."""

import logging

import pytest

from agents.core.reasoning.protocols import defused
from imaging.brain import read_aseg
from imaging.dicomweb import split_multipart
from imaging.errors import Refused
from tests.brains import aseg
from tests.fuzzing import parsers
from tests.fuzzing.harness import trial
from tests.fuzzing.mutation import Undamaged
from tests.fuzzing.routes import Routes, routes

STUCK_SECONDS = 60
"""A bound for a stuck test, not a measure of speed."""
INPUTS = {"complaints": 10, "messages": 10, "fetched": 5, "forms": 8, "launches": 12, "api": 12}


def outcomes(target):
    """Of each input, none of which may fail."""
    name = target.__name__
    for number in range(INPUTS.get(name, 30)):
        found = trial(target, f"{name} {number}", longest=600, seconds=STUCK_SECONDS)
        assert found.failure is None, "\n".join([f"Input {number}:", *found.changes, found.failure])
        yield found.outcome


@pytest.mark.parametrize("target", parsers.TARGETS, ids=lambda target: target.__name__)
def test_a_parser_reads_or_refuses_damaged_input(target):
    assert set(outcomes(target)) - {"refused"}, "No input got past the first check."


@pytest.mark.server
def test_no_damaged_request_makes_the_service_fail(postgres_url, tmp_path):
    """On PostgreSQL, which refuses a NUL or an overlong text that SQLite would take."""
    with routes(tmp_path, postgres_url) as service:
        for name in Routes.TARGETS:
            target = getattr(service, name)
            assert target(Undamaged(name, longest=0)) < "400", f"{name} is refused even without damage."
            accepted = min(outcomes(target)) < "400"
            # A launch is mostly fresh secrets, so it is luck whether a damaged one still works.
            assert accepted or name == "launches", f"No input of {name} was accepted."


def raising(random):
    return str(1 / 0)


def swallowing(random):
    logging.getLogger("agents").error("A check failed")
    return "200"


def spinning(random):
    while True:
        try:
            sum(range(1000))
        except Exception:
            continue


@pytest.mark.parametrize(
    ("target", "sign"), [(raising, "ZeroDivisionError"), (swallowing, "A check failed"), (spinning, "Hung")]
)
def test_a_crash_a_logged_fault_and_a_hang_are_each_noticed(target, sign):
    assert (
        sign in trial(target, "1", longest=1, seconds=0.05 if target is spinning else STUCK_SECONDS).failure
    )


def blank_lines(random):
    return defused("\n" * 200_000 + "x\nAction: notes")[-14:]


def endless_release(random):
    return f"release {read_aseg(aseg(release='1' * 500_000)).software!r}"


@pytest.mark.parametrize(
    ("target", "outcome"),
    [(blank_lines, "ction - notes"), (endless_release, "release ''")],
)
def test_input_that_a_careless_reader_takes_many_minutes_over_is_read(target, outcome):
    assert trial(target, "", longest=0, seconds=STUCK_SECONDS).outcome.endswith(outcome)


def test_a_boundary_in_contradictory_pieces_is_refused():
    with pytest.raises(Refused):
        split_multipart("multipart/related; boundary*=a; boundary*0=b", b"--a\r\n\r\nfile\r\n--a--")
