"""Where the patient was when a sample was taken."""

from bisect import bisect_right
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import accumulate

from agents.tools.stays import is_in_hospital
from fhir_adapter.chart import CLOCK_SKEW, Chart
from fhir_adapter.timeline import Measurement

__all__ = ["HospitalTimes", "Span", "Spans"]

Span = tuple[datetime, datetime]

_DAY = timedelta(days=1)


class Spans:
    """Stretches of time, with inclusive bounds. They may overlap."""

    def __init__(self, spans: Iterable[Span]) -> None:
        ordered = sorted(spans)
        self._starts = [start for start, _ in ordered]
        self._reach = list(accumulate((end for _, end in ordered), max))

    def touch(self, first: datetime, last: datetime | None = None) -> bool:
        """Whether any of them holds this instant, or one from it to `last`."""
        begun = bisect_right(self._starts, last or first)
        return begun > 0 and first <= self._reach[begun - 1]


class HospitalTimes:
    """A chart's admissions and emergency visits. One that is over but has no end counts as a day long."""

    def __init__(self, chart: Chart, site_codes: tuple[str, ...] = ()) -> None:
        stays = [e for e in chart.encounters if is_in_hospital(e, site_codes)]
        self._sources = {e.source for e in stays}
        spans = []
        for stay in stays:
            if start := stay.start or (chart.as_of - _DAY if stay.current else None):
                end = chart.as_of + CLOCK_SKEW if stay.current else stay.end or start + _DAY
                spans.append((start, end))
        self._spans = Spans(spans)

    def cover(self, result: Measurement) -> bool:
        """Whether a result belongs to a stay, or may have been collected during one."""
        if result.encounter in self._sources:
            return True
        last = result.time if result.precision == "time" else result.time + _DAY - timedelta(seconds=1)
        return self._spans.touch(result.time, last)
