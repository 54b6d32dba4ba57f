"""The fuzz targets of tests/fuzzing, for longer, and with a bound on each input's time and memory.

    python -m benchmarks.fuzz                       # every target, 10 s of processor time each
    python -m benchmarks.fuzz hooks --first 412 --inputs 1     # one input again
    python -m benchmarks.fuzz --database-url postgresql+psycopg://.../empty hooks api

Input N of a target is the same in every run, but for fresh ids. Exits 1 if any input fails.
"""

import argparse
import itertools
import logging
import resource
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from tests.fuzzing import parsers
from tests.fuzzing.harness import trial
from tests.fuzzing.routes import Routes, routes

PARSERS = {target.__name__: target for target in parsers.TARGETS}
WARMING = 8
"""So many short inputs go first, untimed, because indexes and templates are built at their first use."""


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def fuzz(name, target, options):
    """Prints the target's row, and the first failure of each kind. Returns how many inputs failed."""
    for number in range(WARMING):
        trial(target, f"warming {number}", longest=300, seconds=60)
    outcomes, kinds, slowest, largest = Counter(), set(), (0.0, 0), 0.0
    end = time.process_time() + options.seconds
    for number in itertools.islice(itertools.count(options.first), options.inputs):
        started, before = time.process_time(), peak_mb()
        if started > end:
            break
        found = trial(target, f"{name} {number}", longest=options.longest, seconds=options.most_seconds)
        slowest, grown = max(slowest, (time.process_time() - started, number)), peak_mb() - before
        failure = found.failure or (grown > options.most_mb and f"It raised peak memory by {grown:.0f} MB.")
        outcomes["failed" if failure else found.outcome] += 1
        largest = max(largest, grown)
        if (
            failure
            and (kind := str([line for line in failure.splitlines() if "File" in line][-1:])) not in kinds
        ):
            kinds.add(kind)
            print(f"{name} {number} failed:", *found.changes, failure[-2500:], sep="\n", file=sys.stderr)
    ended = ", ".join(f"{outcome} {count:,}" for outcome, count in outcomes.most_common())
    slow = f"{slowest[0] * 1000:,.0f} (input {slowest[1]})"
    print(f"| {name} | {outcomes.total():,} | {ended} | {slow} | {largest:.0f} |", flush=True)
    return outcomes["failed"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("targets", nargs="*", help=", ".join((*PARSERS, *Routes.TARGETS)))
    parser.add_argument("--seconds", type=float, default=10, help="of processor time for each target")
    parser.add_argument("--first", type=int, default=0, help="the number of the first input")
    parser.add_argument("--inputs", type=int, help="stop after so many")
    parser.add_argument("--longest", type=int, default=20_000, help="characters that one change may add")
    parser.add_argument("--most-seconds", type=float, default=10, help="of processor time for one input")
    parser.add_argument("--most-mb", type=float, default=200, help="that one input may add to peak memory")
    parser.add_argument("--database-url", help="an empty database, which it fills; default: SQLite")
    options = parser.parse_args()
    names = options.targets or [*PARSERS, *Routes.TARGETS]
    if unknown := set(names) - {*PARSERS, *Routes.TARGETS}:
        parser.error(f"There is no target {min(unknown)!r}.")
    logging.root.addHandler(logging.NullHandler())
    print(
        "| Target | Inputs | Ended as | Slowest, ms | Most added to peak memory, MB |\n|---|--:|---|--:|--:|"
    )
    with ExitStack() as stack:
        targets = dict(PARSERS)
        parsers.load_tables()
        if set(names) - set(PARSERS):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            service = stack.enter_context(routes(folder, options.database_url))
            targets |= {name: getattr(service, name) for name in Routes.TARGETS}
        return int(sum(fuzz(name, targets[name], options) for name in names) > 0)


if __name__ == "__main__":
    sys.exit(main())
