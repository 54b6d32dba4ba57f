"""What the record costs: processor time and bytes for each hook, and the pace of verifying and rotating.

    python -m benchmarks.record [--runs 100] [--database-url URL]

Every run holds a different chart, and each patient has five runs.
The database must be empty; the default is SQLite in a temporary folder.
Times are this process's CPU, so they leave out the wait for the disk and PostgreSQL's own work.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from benchmarks.charts import chart
from cds_service.assessment import Caller, assess
from cds_service.settings import LOCAL, Settings
from cds_service.store import Store, migrate
from cds_service.store.database import Database
from cds_service.store.rotation import begin_rotation, reseal
from cds_service.store.verify import verify
from cds_service.tenants import load_tenant
from tests.builders import chart_of

CALLER = Caller("patient-view", "https://ehr.example.org/fhir", "Practitioner/u1")
SIZES = (200, 2000)


def cpu_ms(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return (time.process_time() - started) * 1000


def stored_bytes(database: Database) -> int:
    pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    query = pages if database.is_sqlite else "SELECT pg_database_size(current_database())"
    with database.reading() as connection:
        return int(connection.exec_driver_sql(query).scalar_one())


def measure(store: Store, settings: Settings, runs: int) -> None:
    tenant = load_tenant(settings)
    print(f"{'Observations':>12}{'look-up ms':>12}{'pack ms':>10}{'write ms':>10}{'bytes':>10}")
    for size in SIZES:
        before, times = stored_bytes(store.database), []
        for seed in range(runs):
            now = datetime.now(UTC)
            read = chart_of(*chart(size, seed), at=now)
            patient = replace(read.patient, id=f"{size}-{seed // 5}")
            run = assess(replace(read, patient=patient), tenant, CALLER)
            look_up = cpu_ms(partial(store.cards.earlier, LOCAL, CALLER, run.chart.patient.id))
            started = time.process_time()
            prepared = store.runs.prepare(LOCAL, run)
            pack = (time.process_time() - started) * 1000
            times.append((look_up, pack, cpu_ms(partial(store.runs.save_prepared, [prepared], now))))
        look_up, pack, write = (statistics.median(column) for column in zip(*times, strict=True))
        each = (stored_bytes(store.database) - before) / runs
        print(f"{size:>12,}{look_up:>12.2f}{pack:>10.2f}{write:>10.2f}{each:>10,.0f}")

    def check() -> None:
        if not all(report.ok for report in verify(store)):
            raise SystemExit("The record does not verify.")

    begin_rotation(store.database, store.key, store.chains, settings, datetime.now(UTC))
    for name, work in (
        ("Encrypting again", partial(reseal, store.database, store.key)),
        ("Verifying", check),
    ):
        print(f"{name}: {cpu_ms(work) / runs / len(SIZES):.2f} ms a run")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--database-url")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(data_dir=Path(folder), database_url=options.database_url)
        with closing(Database(settings)) as database:
            migrate.upgrade(database)
        with closing(Store.open(settings)) as store:
            measure(store, settings, options.runs)


if __name__ == "__main__":
    main()
