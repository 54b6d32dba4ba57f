"""What an EHR sees while each part of an installation fails, and whether anything is lost.

    python -m benchmarks.faults [--seconds 10]

Eight clients call throughout, and the settings are the defaults. Each fault lasts `--seconds`. A program that
has ended is then started again, as an init system would, and its start-up counts towards the recovery.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from tests import faults
from tests.servers.chartside import COMMAND, eventually
from tests.servers.installation import Installation
from tests.traffic import Traffic

Fault = Callable[[Installation], AbstractContextManager[object]]

ON_POSTGRESQL: dict[str, Fault] = {
    "A web worker killed": faults.web_worker_killed,
    "The master killed": faults.master_killed,
    "The dispatcher killed": faults.dispatcher_killed,
    "A job worker killed": faults.job_worker_killed,
    "Redis killed": faults.redis_killed,
    "Redis frozen": faults.redis_frozen,
    "PostgreSQL killed": faults.postgres_killed,
    "PostgreSQL frozen": faults.postgres_frozen,
    "PostgreSQL's disk full": faults.postgres_disk_full,
    "The log's disk full": faults.chartside_disk_full,
    "A web worker frozen in the chain": faults.web_worker_frozen_in_the_chain,
}
ON_SQLITE: dict[str, Fault] = {"SQLite's disk full": faults.chartside_disk_full}
PATIENTS = faults.Patients(workup_every=30)
WITHOUT_POSTGRESQL = (faults.postgres_killed, faults.postgres_frozen, faults.postgres_disk_full)
QUICK_SECONDS = 3
"""For a 503 during those."""
ROW = "{:<34}{:>6}{:>6}{:>11}{:>12}{:>12}{:>11}  {}"


def put_through(site: Installation, name: str, fault: Fault, seconds: float) -> bool:
    """Print a row, and say whether all was kept, and in time."""
    with Traffic(site, PATIENTS, clients=8, pause=0.1) as traffic:
        time.sleep(2)
        with fault(site):
            time.sleep(seconds)
            ended = time.monotonic()
        eventually(lambda: [answer.status for answer in traffic.since(ended)[-24:]] == [200] * 24)
    lost, answers = faults.losses(site, traffic.answers), traffic.answers
    counts = Counter(answer.status for answer in answers)
    refusals = [answer.seconds for answer in answers if answer.status == 503]
    last_failure = max((answer.sent_at for answer in answers if answer.status != 200), default=ended)
    times = (
        f"{max(answer.seconds for answer in answers):.2f}",
        f"{statistics.median(refusals):.3f}" if refusals else "",
        f"{max(last_failure - ended, 0):.1f}",
    )
    if other := sum(counts.values()) - counts[200] - counts[503] - counts[None]:
        lost["hooks with another status"] = other
    if fault in WITHOUT_POSTGRESQL and (slow := sum(seconds > QUICK_SECONDS for seconds in refusals)):
        lost["slow 503s"] = slow
    losses = ", ".join(f"{number} {what}" for what, number in lost.items()) or "nothing"
    print(ROW.format(name, counts[200], counts[503], counts[None], *times, losses), flush=True)
    return not lost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    seconds, kept = parser.parse_args().seconds, []
    print(ROW.format("Fault", 200, 503, "no answer", "slowest, s", "503 in, s", "back in, s", "amiss"))
    for shared, cases in ((True, ON_POSTGRESQL), (False, ON_SQLITE)):
        with (
            tempfile.TemporaryDirectory() as folder,
            Installation(Path(folder), shared, measured=True) as site,
        ):
            kept += [put_through(site, name, fault, seconds) for name, fault in cases.items()]
            kept.append(subprocess.run([COMMAND, "audit", "verify"], env=site.env).returncode == 0)
    raise SystemExit(not all(kept))


if __name__ == "__main__":
    main()
