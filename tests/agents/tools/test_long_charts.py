"""The quick ways through a long chart, held against the plain ones."""

import random
from datetime import timedelta

import pytest

from agents.tools.circumstances import Spans
from agents.tools.drugs import interactions
from agents.tools.kidney import egfr
from agents.tools.kidney_disease import gfr_series
from agents.tools.kidney_injury import _Lows
from fhir_adapter.timeline import Measurement
from tests.builders import NOW, ago, chart_of, draft, medication, observation, patient, review


@pytest.mark.parametrize("seed", range(20))
def test_the_sliding_lowest_creatinine_is_the_latest_of_the_lowest_in_its_window(seed):
    chance = random.Random(seed)
    starts = sorted(float(chance.randrange(100)) for _ in range(60))
    ends = [start + chance.choice([0, 0, 0, 5, 30]) for start in starts]
    series = [
        Measurement(str(n), "creatinine", NOW, chance.randint(1, 8), chance.choice([None, None, "<", ">"]))
        for n in range(60)
    ]
    lows = _Lows(series, starts, ends)
    for now in starts:
        since = now - chance.choice([4, 14])
        inside = zip(series, starts, ends, strict=True)
        window = [m for m, start, end in inside if since <= start and end < now and m.comparator != ">"]
        assert lows.lowest(since, now) == min(reversed(window), key=lambda m: m.value, default=None)


def test_a_span_is_touched_even_when_a_shorter_one_begins_inside_it():
    days = [NOW + timedelta(days=n) for n in range(10)]
    spans = Spans([(days[8], days[8]), (days[2], days[3]), (days[1], days[5])])
    assert [n for n, day in enumerate(days) if spans.touch(day)] == [1, 2, 3, 4, 5, 8]
    assert spans.touch(days[6], days[9])
    assert not spans.touch(days[6], days[7])


def test_each_egfr_of_a_daily_series_uses_the_age_on_its_day():
    chart = chart_of(patient(19), *(observation("creatinine", 0.5, at=ago(days=n)) for n in range(500)))
    adult = [(m, int(age)) for m in chart.results("creatinine") if (age := chart.age(m.time)) >= 18]
    expected = [(m, round(egfr(age, "female", 0.5))) for m, age in adult]
    assert len({value for _, value in expected}) == 2
    assert [(marker.result, marker.value) for marker in gfr_series(chart, None)] == expected


@pytest.mark.parametrize("seed", range(4))
def test_many_like_orders_give_the_findings_that_every_pair_of_them_would(seed, monkeypatch):
    chance = random.Random(seed)
    drugs = ["warfarin 5 mg", "ibuprofen 400 mg", "naproxen 500 mg", "simvastatin 40 mg", "clarithromycin"]
    orders = [
        medication(
            chance.choice(drugs),
            chance.choice(["1 tablet daily", "1 tablet daily as needed"]),
            chance.choice(["active"] * 5 + ["on-hold", "stopped"]),
            authoredOn=ago(days=chance.choice([3, 4, 200])),
        )
        for _ in range(60)
    ]
    drafts = [draft("ibuprofen 400 mg") for _ in range(4 * (seed % 2))]
    quick = review(*orders, drafts=drafts).findings
    monkeypatch.setattr(interactions, "_leading", lambda case, uses: [True] * len(uses))
    assert {"drug-interaction", "duplicate-therapy"} <= {finding.id for finding in quick}
    assert quick == review(*orders, drafts=drafts).findings
