"""How long `patient-review` takes, beside `json.loads`, a bare Flask service and HealthChain.

    python -m benchmarks.hook_speed [--healthchain PYTHON] [--requests 40] [--untidy]

Each service is one process, called over HTTP, one request at a time. Every request holds a different chart,
both ICU models run, and the record is committed to SQLite. The contenders take each body in turn, so a change
in the machine's speed falls on all alike. The stages and the memory are then measured in this process.
"""

import argparse
import gc
import json
import statistics
import sys
import tempfile
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import httpx

from agents.pipelines.catalogue import pipeline
from benchmarks.charts import chart, untidy_chart
from cds_service.assessment import assess
from cds_service.hooks.invoke import caller_of
from cds_service.hooks.request import read_call
from cds_service.jobs.lane import SlowLane
from cds_service.runtime import Runtime
from cds_service.settings import Settings
from fhir_adapter.ehr import gather
from fhir_adapter.reader import build_chart
from tests.servers.chartside import environment, serving
from tests.servers.programs import free_port, running
from tests.servers.scripted_fhir import ScriptedFhir
from tests.service import REVIEW, hook, ids

SIZES = (200, 2_000, 20_000)
LOADS, CHARTSIDE, TO_CHART = "json.loads", "Chartside", "Body to Chart"
TYPED = "HealthChain, typed, doing nothing"
JSON = {"Content-Type": "application/json"}


class Timings(defaultdict[str, list[float]]):
    def __init__(self) -> None:
        super().__init__(list)

    @contextmanager
    def of(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self[name].append((time.perf_counter() - started) * 1000)

    def medians(self) -> dict[str, float]:
        """Without the first of each, which warms up."""
        return {name: statistics.median(times[1:]) for name, times in self.items()}


def ask_chartside(http: httpx.Client, body: bytes) -> None:
    shown = ids(http.post(REVIEW, content=body).raise_for_status().json()["cards"])
    if "icu-mortality" not in shown or "incomplete" in shown:
        raise SystemExit(f"The hook did not do its whole job. Its cards: {shown}")


def ask_peer(http: httpx.Client, path: str, body: bytes, size: int) -> None:
    cards = http.post(path, content=body, headers=JSON).raise_for_status().json()["cards"]
    if [card["summary"] for card in cards] != [str(size)]:
        raise SystemExit(f"{path} did not count {size} Observations. Its cards: {cards}")


@contextmanager
def peer(python: str, name: str, folder: Path) -> Iterator[httpx.Client]:
    port = free_port()
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as http:

        def ready() -> bool:
            with suppress(httpx.TransportError):
                return bool(http.get("/"))
            return False

        command = [python, "-I", Path(__file__).with_name("peers.py"), name, str(port)]
        with running(name, command, ready=ready, log=folder / f"{name}.log", timeout=180, cwd=folder):
            yield http


def in_stages(runtime: Runtime, body: bytes, timings: Timings) -> None:
    """What the hook's route does."""
    tenant, store, now = runtime.tenants[0], runtime.store, datetime.now(UTC)
    with timings.of(TO_CHART):
        with timings.of("  Limits and decoding"):
            call = read_call(body)
        with timings.of("  Versions and gaps"):
            needs = pipeline(call.pipeline).needs
            records = gather(call.prefetch, patient_id=call.patient_id, needs=needs, now=now)
        with timings.of("  Chart"):
            read = build_chart(records, now, patient_id=call.patient_id, live=True)
    with timings.of("Rules, models, slow lane and cards"):
        caller = caller_of(call, tenant)
        earlier = store.cards.earlier(tenant.name, caller, call.patient_id)
        run = assess(read, tenant, caller, earlier=earlier, slow=SlowLane(store, now))
    with timings.of("The record, to disk"):
        store.runs.save(tenant.name, run, now)


def peak_megabytes(work: Callable[[], object]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def bodies(make: Callable[[int, int], list[dict]], size: int, count: int) -> Iterator[bytes]:
    """Each of another patient. The garbage of making it is collected, so that nobody is charged for it."""
    for seed in range(count):
        body = json.dumps(hook(*make(size, seed)), separators=(",", ":")).encode()
        body = body.replace(b'p1"', b'p%d-%d"' % (size, seed))
        gc.collect()
        yield body


def show(title: str, columns: list[dict[str, float]], digits: int = 1) -> None:
    print(f"\n{title:<44}" + "".join(f"{size:>10,}" for size in SIZES))
    for name in columns[0]:
        print(f"{name:<44}" + "".join(f"{column[name]:>10.{digits}f}" for column in columns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--healthchain", metavar="PYTHON", help="of an environment that has healthchain")
    parser.add_argument("--requests", type=int, default=40, help="a fifth as many of the largest size")
    parser.add_argument("--untidy", action="store_true", help="a time of its own for each result, and more")
    options = parser.parse_args()
    whole, stages, ratios, sizes = [], [], [], []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        env = environment(data_dir=str(folder / "served"))
        http = stack.enter_context(serving(folder / "serve.log", env, "--no-auth", "--workers", "1"))
        flask = stack.enter_context(peer(sys.executable, "flask", folder))
        other = options.healthchain and stack.enter_context(peer(options.healthchain, "healthchain", folder))
        runtime = Runtime.open_to_all(Settings(data_dir=folder / "stages"))
        stack.callback(runtime.close)
        runtime.warm()
        gc.freeze()  # as `serve` does; it also spares json.loads the collector's walks over our tables
        for size in SIZES:
            over_http, here = Timings(), Timings()
            count = 1 + (max(options.requests // 5, 2) if size == SIZES[-1] else options.requests)
            for body in bodies(untidy_chart if options.untidy else chart, size, count):
                with over_http.of(LOADS):
                    parsed = json.loads(body)
                del parsed
                in_stages(runtime, body, here)
                with over_http.of("Flask, only parsing"):
                    ask_peer(flask, "/parsed", body, size)
                with over_http.of(CHARTSIDE):
                    ask_chartside(http, body)
                if other:
                    with over_http.of("HealthChain, untyped, doing nothing"):
                        ask_peer(other, "/cds/cds-services/count", body, size)
                    typed = body.replace(b"Practitioner/u1", b"Practitioner/typed", 1)
                    with over_http.of(TYPED):
                        ask_peer(other, "/cds/cds-services/count", typed, size)
            whole.append(times := over_http.medians())
            stages.append(here.medians())
            ratios.append(
                {
                    name + " / json.loads": (times | stages[-1])[name] / times[LOADS]
                    for name in (TO_CHART, CHARTSIDE)
                }
                | ({"HealthChain typed / Chartside": times[TYPED] / times[CHARTSIDE]} if other else {})
            )
            unseen = body.replace(b'"patientId":"p', b'"patientId":"q').replace(b'"id":"p', b'"id":"q')
            again = partial(in_stages, runtime, unseen.replace(b"Patient/p", b"Patient/q"), Timings())
            sizes.append({"Body": len(body) / 1e6, "Most allocated by a hook": peak_megabytes(again)})
        show("Median milliseconds, by Observations", whole)
        show("Chartside's stages", stages)
        show("Ratios", ratios, 2)
        show("Megabytes", sizes, 2)
        with ScriptedFhir(*chart(200, 0), page_size=100, delay=0.05) as fhir:
            bare, fetched = json.dumps(hook(fhirServer=fhir.url) | {"prefetch": {}}).encode(), Timings()
            for _ in range(11):
                with fetched.of(CHARTSIDE):
                    ask_chartside(http, bare)
            print(
                f"\nWith no prefetch, 200 Observations from a server that takes 50 ms a call: "
                f"{fetched.medians()[CHARTSIDE]:.0f} ms, in {len(fhir.requests) / 11:.0f} calls."
            )


if __name__ == "__main__":
    main()
