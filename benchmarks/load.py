"""Hooks under load: 16 clients, PostgreSQL with fsync, signed calls, and a slow lane that is always full.

    python -m benchmarks.load [--minutes 1] [--clients 16] [--workers N]

Each client sends its next hook as soon as it has an answer. Every hook holds a different chart of 200
Observations and asks for a workup. There are more patients than the queue has places, so most hooks replace a
waiting job and the rest are told that it is full. The language model is a script that answers at once, so the
Celery worker never rests. Measuring begins when the queue is full. All of it runs here, the clients too.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
import timeit
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.charts import chart
from cds_service.cores import usable_cores
from cds_service.settings import Jobs
from tests import faults
from tests.servers.chartside import eventually
from tests.servers.installation import Installation
from tests.service import hook
from tests.traffic import Answer, Traffic

OBSERVATIONS = 200
PLACES = Jobs().max_queued
PATIENTS = PLACES * 5 // 4
TARGET_SECONDS = 0.5
MB = 1e6
WORKER_MB = 250
LEAK_MB_A_MINUTE, LEAK_MINUTES = 0.5, 10
"""A shorter run is still warming up, so its growth is not judged."""

_SIZES = "SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables"
_WAL = "SELECT pg_current_wal_lsn() - '0/0'"
_NOT_KEPT = ("jobs", "used_tokens")
"""A job's input is dropped when the job ends, and a token's id when it has expired."""


class Bodies:
    """Takes each resource from one of 32 charts, at random. That is far cheaper than making a chart."""

    def __init__(self) -> None:
        self._numbers = count()
        self._places: list[tuple[bytes, ...]] = list(zip(*map(self._pieces, range(32)), strict=True))

    def __call__(self) -> bytes:
        number = next(self._numbers)
        chance = random.Random(number)
        body = b'{"resource":'.join(chance.choice(choices) for choices in self._places)
        body = body.replace(b'p1"', b'p%d"' % (number % PATIENTS))
        return body.replace(b"INSTANCE", str(uuid.uuid4()).encode(), 1)

    @staticmethod
    def _pieces(seed: int) -> list[bytes]:
        body = hook(*chart(OBSERVATIONS, seed), hookInstance="INSTANCE")
        return json.dumps(body, separators=(",", ":")).encode().split(b'{"resource":')


class Reading(NamedTuple):
    at: float
    cpu: dict[str, float]
    """Seconds so far."""
    sizes: dict[str, int]
    wal: int
    jobs_done: int

    @classmethod
    def of(cls, site: Installation) -> "Reading":
        web = site.server.web_workers()
        parts = {
            "web workers": web,
            "PostgreSQL": site.postgres.family(),
            "slow lane": [*site.worker.family(), *site.server.job_processes(), *site.redis.family()],
        }
        cpu = {name: sum(map(cpu_seconds, processes)) for name, processes in parts.items()}
        cpu["clients and script"] = time.process_time()
        [[wal]] = site.rows(_WAL)
        return cls(time.monotonic(), cpu, dict(site.rows(_SIZES)), int(wal), site.jobs().get("done", 0))


@contextmanager
def installation(workers: int) -> Iterator[Installation]:
    with tempfile.TemporaryDirectory() as folder:
        (always := Path(folder, "general.toml")).write_text("[start]\nalways = true\n")
        with Installation(Path(folder), measured=True, workers=workers, workflows=[str(always)]) as site:
            yield site


def cpu_seconds(process: psutil.Process) -> float:
    """Its own, and that of its children who have ended."""
    with suppress(psutil.NoSuchProcess):
        return float(sum(process.cpu_times()[:4]))
    return 0


def percentile(answers: list[Answer], share: float) -> float:
    """In milliseconds."""
    times = sorted(answer.seconds for answer in answers)
    return times[min(int(len(times) * share), len(times) - 1)] * 1000


def is_error(answer: Answer) -> bool:
    """A hook that did not run the risk models did not do its work."""
    return answer.status != 200 or all(card[0] != "icu-mortality" for card in answer.cards)


def machine_speed(body: bytes) -> float:
    """Milliseconds of processor time for `json.loads`. On a shared machine it changes by the minute."""
    return statistics.median(timeit.repeat(lambda: json.loads(body), timer=time.thread_time, number=1)) * 1000


class Memory(NamedTuple):
    """In MB."""

    rss: float
    pss: float
    """Both are of the largest web worker."""
    others: float
    """The RSS of the master, the dispatcher and the Celery worker's processes together."""

    @classmethod
    def of(cls, site: Installation) -> "Memory":
        web = [worker.memory_full_info() for worker in site.server.web_workers()]
        others = (site.server.family()[0], *site.server.job_processes(), *site.worker.family())
        return cls(
            max(used.rss for used in web) / MB,
            max(used.pss for used in web) / MB,
            sum(process.memory_info().rss for process in others) / MB,
        )


def watch(site: Installation, traffic: Traffic, minutes: float, body: bytes) -> dict[float, Memory]:
    """Print ten rows or more, and return their memory by minute."""
    row, samples = "{:>7}{:>9}{:>9}{:>9}{:>8}{:>9}{:>9}{:>9}{:>12}{:>16}", {}
    heads = "minute|hooks/s|p50, ms|p99, ms|errors|queued|RSS, MB|PSS, MB|others, MB|json.loads, ms"
    print(row.format(*heads.split("|")))
    rows, began, seen = max(round(minutes), 10), time.monotonic(), len(traffic.answers)
    for minute in (minutes * (number + 1) / rows for number in range(rows)):
        time.sleep(max(began + minute * 60 - time.monotonic(), 0))
        answers = eventually(lambda seen=seen: traffic.answers[seen:])
        seen += len(answers)
        samples[minute] = memory = Memory.of(site)
        speed = (len(answers) * rows / minutes / 60, percentile(answers, 0.5), percentile(answers, 0.99))
        counts = (sum(map(is_error, answers)), site.jobs().get("queued", 0))
        cells = (f"{minute:.1f}", *(f"{n:.0f}" for n in speed), *counts, *(f"{n:.1f}" for n in memory))
        print(row.format(*cells, f"{machine_speed(body):.1f}"), flush=True)
    return samples


def late_growth(samples: dict[float, Memory]) -> Memory:
    """A minute, in the second half."""
    minutes = list(samples)[len(samples) // 2 :]
    series = zip(*(samples[minute] for minute in minutes), strict=True)
    return Memory._make(statistics.linear_regression(minutes, used).slope for used in series)


def report(answers: list[Answer], before: Reading, after: Reading) -> None:
    hooks, seconds, cores = len(answers), after.at - before.at, usable_cores()
    cpu = {name: (used - before.cpu[name]) / hooks * 1000 for name, used in after.cpu.items()}
    grown = Counter(after.sizes) - Counter(before.sizes)
    passing = sum(grown.pop(name, 0) for name in _NOT_KEPT)
    lines = {
        "Hooks": f"{hooks:,} in {seconds:.0f} s, with {sum(map(is_error, answers))} errors",
        "Milliseconds": ", ".join(
            f"{name} {percentile(answers, share):.0f}"
            for name, share in (("p50", 0.5), ("p99", 0.99), ("worst", 1))
        ),
        "Hooks a second a core": f"{hooks / seconds / cores:.1f}, with all of this on {cores} cores",
        "CPU a hook, ms": ", ".join(f"{name} {used:.1f}" for name, used in cpu.items()),
        "Jobs done meanwhile": f"{after.jobs_done - before.jobs_done:,}",
        "Bytes stored a hook": f"{grown.total() / hooks:,.0f}, with indexes and those jobs' runs",
        "  by table": ", ".join(f"{name} {size / hooks:,.0f}" for name, size in grown.most_common(4)),
        "  until vacuumed": f"{passing / hooks:,.0f} more, in {' and '.join(_NOT_KEPT)}",
        "  in the write-ahead log": f"{(after.wal - before.wal) / hooks:,.0f}",
    }
    for name, value in lines.items():
        print(f"{name:<28}{value}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--workers", type=int, default=usable_cores(), help="web workers")
    options, bodies = parser.parse_args(), Bodies()
    with installation(options.workers) as site:
        with Traffic(site, bodies, options.clients) as traffic:
            eventually(lambda: (jobs := site.jobs()).get("queued", 0) >= PLACES and "done" in jobs, 600)
            before, first = Reading.of(site), len(traffic.answers)
            samples = watch(site, traffic, options.minutes, bodies())
            answers, after = traffic.answers[first:], Reading.of(site)
        print()
        report(answers, before, after)
        growth = late_growth(samples)
        grown = f"RSS {growth.rss:+.2f}, PSS {growth.pss:+.2f}, others {growth.others:+.2f} MB a minute"
        print(f"{'Growth in the second half':<28}{grown}\n")
        met = {
            "p99 under 500 ms": percentile(answers, 0.99) < TARGET_SECONDS * 1000,
            "No error": not any(map(is_error, traffic.answers)),
            "Every card has its record": not faults.unrecorded(site, traffic.answers),
            f"A web worker under {WORKER_MB} MB": all(used.rss < WORKER_MB for used in samples.values()),
        }
    if options.minutes >= LEAK_MINUTES:
        met["No leak"] = max(growth) < LEAK_MB_A_MINUTE
    for target, is_met in met.items():
        print(f"{target:<28}{'yes' if is_met else 'NO'}")
    raise SystemExit(not all(met.values()))


if __name__ == "__main__":
    main()
