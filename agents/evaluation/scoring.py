"""Putting every patient of a cohort to every model: in parallel, and never twice."""

import dataclasses
import hashlib
import multiprocessing
import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from datetime import datetime
from importlib.metadata import version
from math import inf
from multiprocessing.pool import ThreadPool
from time import monotonic
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from agents.core.context import Context
from agents.core.errors import CheckFailed, NotAssessed, TryLater
from agents.core.run import Request, Run
from agents.core.trajectory import ModelTurn, Trajectory
from agents.evaluation.cohorts import LabelledCohort, Member
from agents.evaluation.journal import Journal, Reached
from agents.evaluation.predictions import Prediction, Predictions
from agents.evaluation.scorers import Cost, Scorer
from fhir_adapter.chart import Chart

__all__ = ["estimate_cost", "score_cohort"]

_SILENCES = 3
"""So many attempts in a row with no reply end a patient's turn, and so many such patients end the run."""
_ESTIMATED_FROM = 20
_PER_PROCESS = 50
"""Fewer patients than this do not pay for a process."""


class _Done(NamedTuple):
    time: datetime | None
    groups: dict[str, str]
    reached: dict[int, Reached]
    """By the scorer's place."""


def score_cohort(
    cohort: LabelledCohort,
    scorers: Sequence[Scorer],
    context: Context,
    jobs: int = 1,
    journal: Journal | None = None,
    seconds: float = inf,
    progress: Callable[[int], None] = lambda done: None,
) -> list[Predictions]:
    """One set for each scorer. A patient is in all of them or in none.

    No patient is begun after `seconds`, or once an endpoint seems to be down.
    """
    work = _Work(cohort.members, scorers, context, Journal() if journal is None else journal, seconds)
    done: list[tuple[Member, _Done]] = []
    with closing(_in_parallel(work, jobs)) as results:
        for member, result in zip(cohort.members, results, strict=True):
            if result:
                done.append((member, result))
                progress(len(done))
    finished = [member for member, _ in done]
    weights, sets = _weights(cohort, finished), []
    for place, scorer in enumerate(scorers):
        rows = tuple(
            Prediction(
                member.case.id,
                member.case.person,
                member.case.labels[scorer.outcome],
                time=result.time,
                groups=result.groups,
                weight=weight,
                **asdict(result.reached[place]),
            )
            for (member, result), weight in zip(done, weights, strict=True)
            if place in result.reached
        )
        sets.append(scorer.predictions(rows, finished))
    return sets


def estimate_cost(
    cohort: LabelledCohort, scorers: Sequence[Scorer], context: Context, journal: Journal
) -> list[Cost]:
    """For each scorer, the most that it may yet ask of a language model, from a spread of the charts."""
    work, costs = _Work(cohort.members, scorers, context, journal, inf), [Cost()] * len(scorers)
    if not any(scorer.cost for scorer in scorers):
        return costs
    looked_at = cohort.members[:: -(-len(cohort.members) // _ESTIMATED_FROM)]
    for member in looked_at:
        try:
            chart = member.chart()
        except CheckFailed:
            continue
        run = Run(chart, context=context)
        for place, key in work.keys(member, chart).items():
            if (cost := scorers[place].cost) and journal.get(key) is None:
                with suppress(NotAssessed):
                    costs[place] = costs[place].plus(cost(run))
    return [Cost(*(round(n * len(cohort.members) / len(looked_at)) for n in cost)) for cost in costs]


class _Work:
    def __init__(
        self,
        members: Sequence[Member],
        scorers: Sequence[Scorer],
        context: Context,
        journal: Journal,
        seconds: float,
    ) -> None:
        self.members, self.scorers = members, scorers
        self._context, self._journal, self._deadline = context, journal, monotonic() + seconds
        common = (version("chartside"), context.site)
        self._settings = [
            msgspec.json.encode(
                (common, s.model, s.outcome, s.version, s.calibration, s.modalities), order="sorted"
            )
            for s in scorers
        ]
        self._unanswered = 0

    def keys(self, member: Member, chart: Chart) -> dict[int, str]:
        """For each scorer whose outcome is known for this patient."""
        digest = hashlib.sha256(msgspec.msgpack.encode(chart, order="deterministic")).digest()
        return {
            place: hashlib.sha256(digest + self._settings[place]).hexdigest()[:32]
            for place, scorer in enumerate(self.scorers)
            if scorer.outcome in member.case.labels
        }

    def __call__(self, number: int) -> _Done | None:
        member = self.members[number]
        stopped = monotonic() > self._deadline or self._unanswered >= _SILENCES
        if stopped and not len(self._journal):
            return None
        try:
            chart, groups = member.read()
        except Exception as error:  # one chart must not cost the rest
            failed = Reached(status="failed", reason=_why(error), retry=True)
            places = [n for n, scorer in enumerate(self.scorers) if scorer.outcome in member.case.labels]
            return None if stopped else _Done(None, member.case.groups, dict.fromkeys(places, failed))
        keys = self.keys(member, chart)
        reached = {place: found for place, key in keys.items() if (found := self._journal.get(key))}
        if stopped and len(reached) < len(keys):
            return None
        run, replied = Run(chart, Request(calibrations={}), self._context), False
        silences: list[Reached] = []
        for place in sorted(keys.keys() - reached.keys()):
            if self.scorers[place].waits and len(silences) >= _SILENCES:
                reached[place] = silences[-1]
                continue
            found, silent = _reach(self.scorers[place], run)
            reached[place] = found
            if not found.retry:
                self._journal.add(keys[place], found)
            if silent:
                silences.append(found)
            elif self.scorers[place].waits and found.status != "abstained":
                silences, replied = [], True
        if replied or silences:
            self._unanswered = 0 if replied else self._unanswered + 1
        return _Done(chart.as_of, groups, reached)


def _reach(scorer: Scorer, shared: Run) -> tuple[Reached, bool]:
    """With whether a server was down. One patient's scorers share their tools' results, and nothing else.

    Only a language model's own bad answer is a final failure: to ask until it is good would flatter it.
    """
    error: Exception | None = None
    run = dataclasses.replace(shared, trajectory=Trajectory(), findings=[], versions={})
    try:
        score, probability, details = scorer.answer(run)
        reached = Reached(score, score if probability is None else probability, details=dict(details))
    except NotAssessed as reason:
        reached = Reached(status="abstained", reason=str(reason))
    except Exception as raised:
        reached, error = Reached(status="failed", reason=_why(raised)), raised
    turns = [step for step in run.trajectory if isinstance(step, ModelTurn)]
    replies = [turn.reply for turn in turns if turn.reply]
    lost = isinstance(error, TryLater) or any(turn.error and not turn.too_long for turn in turns)
    final = error is None or (isinstance(error, CheckFailed) and bool(turns))
    reached = replace(
        reached,
        calls=len(replies),
        tokens_in=sum(reply.tokens_in for reply in replies),
        tokens_out=sum(reply.tokens_out for reply in replies),
        retry=lost or not final,
    )
    return reached, lost and not replies


def _why(error: Exception) -> str:
    """Any other error's message may quote the chart."""
    if isinstance(error, CheckFailed | TryLater):
        return str(error)
    return f"Chartside failed on this chart, with {type(error).__name__}."


def _weights(cohort: LabelledCohort, finished: Sequence[Member]) -> list[float]:
    if (outcome := cohort.balanced_on) is None:
        return [1.0] * len(finished)
    there, taken = (Counter(m.case.labels.get(outcome) for m in ms) for ms in (cohort.eligible, finished))
    return [there[m.case.labels[outcome]] / taken[m.case.labels[outcome]] for m in finished]


_inherited: list[_Work] = []


def _in_parallel(work: _Work, jobs: int) -> Generator[_Done | None, None, None]:
    """In order. Threads serve for what waits on a server, and processes for what computes."""
    numbers = range(len(work.members))
    processes = min(jobs, len(numbers) // _PER_PROCESS) if sys.platform == "linux" else 1
    if jobs > 1 and any(scorer.waits for scorer in work.scorers):
        with ThreadPool(jobs) as threads:  # which, unlike an executor's, do not hold up Ctrl-C
            yield from threads.imap(work, numbers)
    elif processes > 1:
        pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _begin, (work,))
        try:
            yield from pool.map(_do, numbers, chunksize=10)
        finally:
            pool.shutdown(cancel_futures=True)
    else:
        yield from map(work, numbers)


def _begin(work: _Work) -> None:
    """A worker leaves Ctrl-C to its parent, and does not outlive it."""

    def follow() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    _inherited.append(work)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, daemon=True).start()


def _do(number: int) -> _Done | None:
    return _inherited[-1](number)
