"""What a server has done, for Prometheus. docs/deploy/observe.md describes each metric.

Every value of every label is known at the start, so no caller can add a series or put a word in one.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.metadata import version
from itertools import accumulate, product
from typing import get_args

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from agents.pipelines.catalogue import all_checks
from cds_service.assessment import Assessment
from cds_service.health import Queue
from cds_service.hooks.cards import EXTENSION
from cds_service.hooks.client_auth import Cause
from cds_service.hooks.services import SERVICES
from cds_service.rate_limits import ALLOWANCES
from cds_service.settings import QUEUES
from cds_service.shared_memory import Counts
from fhir_adapter.ehr import reasons

__all__ = ["CONTENT_TYPE", "Metrics"]

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_OTHER = "other"
_NOBODY = ""
_ALERTED = ("200", "400", "412", "413", "429", "503")
_STATUSES = (*_ALERTED, "302", "303", "401", "403", "404", "405", "409", "415", "500", "502", _OTHER)
_AREAS = ("discovery", "feedback", "api", "app", _OTHER)
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 10.0)
_BUCKETS = (*map(str, _SECONDS), "+Inf")
_SUM = "sum"
_EHR_TROUBLE = {
    reasons.TOO_SLOW: "slow",
    reasons.BUSY: "slow",
    reasons.UNREACHABLE: "unreachable",
    reasons.UNTRUSTED: "unreachable",
    reasons.NOT_SIGNED_IN: "denied",
    reasons.FORBIDDEN: "denied",
    reasons.WITHHELD: "denied",
    reasons.FAILED: "error",
    reasons.REFUSED: "error",
    reasons.UNREADABLE: "error",
    reasons.NOT_SENT: "not-sent",
}
_OF_QUEUES = {
    "waiting": "Jobs that are due and that no worker has.",
    "longest_wait_seconds": "How long the oldest waiting job has been due.",
    "running": "Jobs that a worker has.",
    "failed": "Jobs that failed their last attempt in the past hour.",
}

Labels = tuple[str, ...]


class _Counter:
    """A column of the shared counts for each combination of its labels' values."""

    counts: Counts

    def __init__(
        self,
        name: str,
        meaning: str,
        from_zero: Callable[[Labels], bool] = lambda _: True,
        **labels: Sequence[str],
    ) -> None:
        """`from_zero` picks the series to show before their first count, so that an alert can see it."""
        self.name, self.meaning, self.names = f"chartside_{name}", meaning, tuple(labels)
        self.columns = dict.fromkeys(product(*labels.values()), 0)
        self._known = [frozenset(values) for values in labels.values()]
        self._from_zero = from_zero

    def add(self, *labels: str, amount: float = 1) -> None:
        if labels not in self.columns:
            labels = tuple(x if x in known else _OTHER for x, known in zip(labels, self._known, strict=True))
        self.counts.add(self.columns[labels], amount)

    def family(self, totals: Sequence[float], tenants: bool) -> Metric:
        names, values = self._series(totals, tenants)
        family = CounterMetricFamily(self.name, self.meaning, labels=names)
        for labels, value in values.items():
            family.add_metric(labels, value)
        return family

    def _series(self, totals: Sequence[float], tenants: bool) -> tuple[Labels, dict[Labels, float]]:
        hidden = int(self.names[0] == "tenant" and not tenants)
        values: dict[Labels, float] = defaultdict(float)
        for labels, column in self.columns.items():
            if totals[column] or self._from_zero(labels):
                values[labels[hidden:]] += totals[column]
        return self.names[hidden:], values


class _Histogram(_Counter):
    def __init__(self, name: str, meaning: str, **labels: Sequence[str]) -> None:
        super().__init__(name, meaning, lambda _: True, **labels, le=(*_BUCKETS, _SUM))

    def observe(self, seconds: float, *labels: str) -> None:
        self.add(*labels, _BUCKETS[bisect_left(_SECONDS, seconds)])
        self.add(*labels, _SUM, amount=seconds)

    def family(self, totals: Sequence[float], tenants: bool) -> Metric:
        names, values = self._series(totals, tenants)
        family = HistogramMetricFamily(self.name, self.meaning, labels=names[:-1])
        for labels in dict.fromkeys(series[:-1] for series in values):
            counts = list(accumulate(values[*labels, bucket] for bucket in _BUCKETS))
            if counts[-1]:
                family.add_metric(labels, list(zip(_BUCKETS, counts, strict=True)), values[*labels, _SUM])
        return family


class Metrics:
    """Make it before the workers are forked. A tenant is "" where the caller was not recognised."""

    def __init__(self, tenants: Sequence[str]) -> None:
        anyone = (*tenants, _NOBODY)
        self._hooks = _Counter(
            "hooks",
            "Hook calls.",
            lambda labels: labels[0] != _NOBODY and labels[1] != _OTHER and labels[2] in _ALERTED,
            tenant=anyone,
            service=(*SERVICES, _OTHER),
            status=_STATUSES,
        )
        self._seconds = _Histogram(
            "hook_seconds", "Time to answer a hook with 200.", tenant=tenants, service=tuple(SERVICES)
        )
        self._requests = _Counter(
            "requests",
            "Requests other than hooks.",
            lambda _: False,
            tenant=anyone,
            area=_AREAS,
            status=_STATUSES,
        )
        self._cards = _Counter(
            "cards", "Cards sent to an EHR.", tenant=tenants, indicator=("info", "warning", "critical")
        )
        self._incomplete = _Counter("incomplete_cards", "Hooks that got the incomplete card.", tenant=tenants)
        self._failed = _Counter(
            "failed_checks", "Checks that broke during a hook.", check=(*all_checks(), _OTHER)
        )
        self._gaps = _Counter(
            "ehr_gaps",
            "Hooks answered without part of the chart, once for each cause.",
            tenant=tenants,
            cause=(*dict.fromkeys(_EHR_TROUBLE.values()), _OTHER),
        )
        self._unauthenticated = _Counter(
            "unauthenticated",
            "Calls to the hooks or the API that got 401.",
            lambda _: False,
            tenant=anyone,
            cause=(*get_args(Cause), "api-key"),
        )
        self._limited = _Counter(
            "rate_limited", "Requests that got 429.", tenant=tenants, limit=(*ALLOWANCES, "threads")
        )
        self._counters = [each for each in vars(self).values() if isinstance(each, _Counter)]
        series = [(counter, labels) for counter in self._counters for labels in counter.columns]
        self._counts = Counts(len(series))
        for column, (counter, labels) in enumerate(series):
            counter.counts, counter.columns[labels] = self._counts, column

    def hook(self, tenant: str, service: str, status: int, seconds: float) -> None:
        self._hooks.add(tenant, service, str(status))
        if status == 200:
            self._seconds.observe(seconds, tenant, service)

    def request(self, tenant: str, area: str, status: int) -> None:
        self._requests.add(tenant, area, str(status))

    def answered(self, tenant: str, assessment: Assessment) -> None:
        """Count what a hook's answer holds, and what it lacks."""
        for card in assessment.cards:
            self._cards.add(tenant, card["indicator"])
            if card["extension"][EXTENSION]["id"] == "incomplete":
                self._incomplete.add(tenant)
        for item in assessment.result.not_assessed:
            if item.failed:
                self._failed.add(item.id)
        gaps = (gap for gap in assessment.chart.gaps.values() if gap.state != "unsupported")
        for cause in {_EHR_TROUBLE.get(gap.reason, _OTHER) for gap in gaps}:
            self._gaps.add(tenant, cause)

    def unauthenticated(self, tenant: str, cause: str) -> None:
        self._unauthenticated.add(tenant, cause)

    def rate_limited(self, tenant: str, limit: str) -> None:
        self._limited.add(tenant, limit)

    def exposition(self, database_up: bool, queues: Mapping[str, Queue] | None, tenants: bool) -> bytes:
        """Prometheus's text format. Without `tenants`, each figure is their sum, and none is named."""
        totals = self._counts.totals()
        registry = CollectorRegistry()
        counters = [counter.family(totals, tenants) for counter in self._counters]
        registry.register(_Ready([*_gauges(database_up, queues), *counters]))
        return generate_latest(registry)


class _Ready(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def _gauges(database_up: bool, queues: Mapping[str, Queue] | None) -> Iterator[Metric]:
    build = GaugeMetricFamily("chartside_build_info", "The release that is running.", labels=["version"])
    build.add_metric([version("chartside")], 1)
    yield build
    yield GaugeMetricFamily(
        "chartside_database_up", "Whether the database answers and is fit to use.", int(database_up)
    )
    if queues is None:  # unknown is not zero
        return
    for field, meaning in _OF_QUEUES.items():
        gauge = GaugeMetricFamily(f"chartside_jobs_{field}", meaning, labels=["queue"])
        for name in QUEUES:
            gauge.add_metric([name], getattr(queues.get(name, Queue()), field))
        yield gauge
