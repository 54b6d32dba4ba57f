"""`chartside assess` on a bulk export that is over twice its memory limit, and `chartside --help`.

    python -m benchmarks.bulk [--patients 5000] [--observations 200] [--limit 250]

The export has one gzipped NDJSON file for each resource type. Everyone is in intensive care, so both risk
models run. No two neighbouring Observations are one patient's, which is the hardest order to sort. Each
result is recorded in SQLite. The limit, in MB, is RLIMIT_DATA, which Linux applies to each process.
"""

import argparse
import gzip
import hashlib
import json
import os
import re
import resource
import sqlite3
import statistics
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.charts import chart
from cds_service.cores import usable_cores
from fhir_adapter.files.scratch import scratch_root
from tests.servers.chartside import COMMAND, environment

MB = 1_000_000
DIFFERENT_CHARTS = 100
UUID = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Run(NamedTuple):
    seconds: float
    sorting_seconds: float
    """Until the first result."""
    memory: int
    """The peak of all its processes together, with each shared page counted once."""
    spool: int
    digest: str
    """Of the output without its ids."""


def write_export(folder: Path, patients: int, observations: int) -> int:
    """Return its size before compression."""
    templates: dict[str, list[list[str]]] = {}
    for seed in range(DIFFERENT_CHARTS):
        for number, item in enumerate(chart(observations, seed)):
            kind = item["resourceType"]
            id = {"Patient": "p@", "Encounter": "stay@"}.get(kind, f"r{number}-@")
            line = json.dumps(item | {"id": id}, separators=(",", ":")) + "\n"
            line = line.replace("Patient/p1", "Patient/p@").replace("Encounter/stay", "Encounter/stay@")
            templates.setdefault(kind, [[] for _ in range(DIFFERENT_CHARTS)])[seed].append(line)
    size = 0
    folder.mkdir()
    for kind, charts in templates.items():
        with gzip.open(folder / f"{kind}.ndjson.gz", "wb", compresslevel=1) as file:
            for turn in zip(*charts, strict=True):
                lines = (turn[n % DIFFERENT_CHARTS].replace("@", str(n)) for n in range(patients))
                size += file.write("".join(lines).encode())
    return size


def assess(export: Path, workers: int, patients: int, limit: int) -> Run:
    with tempfile.TemporaryDirectory(dir=export.parent) as folder:
        output, errors = Path(folder, "output"), Path(folder, "errors")
        started = time.perf_counter()
        with output.open("wb") as out, errors.open("wb") as err:
            process = psutil.Popen(
                [COMMAND, "assess", export, "--at", "latest", "--json", "--workers", str(workers)],
                env=environment(data_dir=folder) | {"TMPDIR": folder, "OMP_NUM_THREADS": "1"},
                stdout=out,
                stderr=err,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit)),
            )
        memory = spool = 0
        sorting = 0.0
        while process.poll() is None:
            with suppress(psutil.Error, FileNotFoundError):
                memory = max(memory, sum(p.memory_full_info().pss for p in (process, *process.children())))
                spool = max([spool, *(file.stat().st_size for file in Path(folder).glob("*/spool.sqlite"))])
            if not output.stat().st_size:
                sorting = time.perf_counter() - started
            time.sleep(0.5)
        seconds = time.perf_counter() - started
        if process.returncode:
            raise SystemExit(f"assess exited with {process.returncode}:\n{errors.read_text()[-2000:]}")
        return Run(seconds, sorting, memory, spool, checked(output, Path(folder, "chartside.db"), patients))


def checked(output: Path, database: Path, patients: int) -> str:
    """The output's digest, if every patient has a risk and a record."""
    digest, risks = hashlib.sha256(), 0
    with output.open("rb") as lines:
        for line in lines:
            digest.update(UUID.sub(b"", line))
            risks += any(finding["id"] == "icu-mortality" for finding in json.loads(line)["findings"])
    with closing(sqlite3.connect(database)) as db:
        [(records,)] = db.execute("SELECT count(*) FROM run_headers")
    if not risks == records == patients:
        raise SystemExit(f"{patients:,} patients got {risks:,} risks and {records:,} records.")
    return digest.hexdigest()


def help_seconds() -> float:
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    times = []
    for _ in range(11):
        started = time.perf_counter()
        subprocess.run([COMMAND, "--help"], env=env, stdout=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=5_000)
    parser.add_argument("--observations", type=int, default=200)
    parser.add_argument("--limit", type=int, default=250)
    given = parser.parse_args()
    print(f"chartside --help: {help_seconds():.2f} s (median of 11)\n")
    with tempfile.TemporaryDirectory(dir=scratch_root()) as folder:
        export = Path(folder, "export")
        size = write_export(export, given.patients, given.observations)
        if size <= given.limit * MB:
            raise SystemExit(f"An export of {size / MB:,.0f} MB fits within the limit. Raise --patients.")
        print(
            f"{given.patients:,} patients with {given.observations:,} Observations each: {size / MB:,.0f} MB "
            f"of NDJSON. Each process may have {given.limit:,} MB.\n\n"
            "| Workers | Seconds | Of which sorting | Patients a second | Peak MB, in all | Spool, MB |\n"
            "|---|---|---|---|---|---|",
            flush=True,
        )
        digests = set()
        for workers in sorted({1, usable_cores()}):
            run = assess(export, workers, given.patients, given.limit * MB)
            digests.add(run.digest)
            print(
                f"| {workers} | {run.seconds:.0f} | {run.sorting_seconds:.0f} | "
                f"{given.patients / run.seconds:.0f} | {run.memory / MB:.0f} | {run.spool / MB:.0f} |",
                flush=True,
            )
    if len(digests) > 1:
        raise SystemExit("The runs printed different results.")
    print("\nEvery run printed the same results in the same order, and recorded each.")


if __name__ == "__main__":
    main()
