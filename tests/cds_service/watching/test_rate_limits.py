import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import event

from cds_service.hooks import routes
from cds_service.rate_limits import Buckets, OverLimit, ThreadShares
from cds_service.settings import RateLimits
from tests.builders import NOW
from tests.launches import launched
from tests.service import REVIEW, Client, cause, hook
from tests.watching import Scrape

TWO_AT_MOST = {"hooks_per_second": 0.001, "api_per_second": 0.001, "burst_seconds": 2000}


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def admitted(buckets):
    with suppress(OverLimit):
        buckets.check("a", "hooks")
        buckets.spend("a", "hooks")
        return True
    return False


@pytest.fixture
def site(start_service, tmp_path, monkeypatch):
    monkeypatch.setenv("GENERAL_KEY", "general-key")
    general, county = Client(tmp_path), Client(tmp_path, "county", "https://county.example.org")
    limited = general.entry(rate_limits=TWO_AT_MOST, api_key_env="GENERAL_KEY")
    return start_service(ehr=[limited, county.entry()]), general, county


def test_a_tenant_over_its_limit_is_told_when_to_return_and_costs_no_other(site):
    service, general, county = site
    assert [service.post(hook(), client=general).status_code for _ in range(2)] == [200, 200]
    refused = service.post(hook(), client=general)
    assert (refused.status_code, "rate_limits.hooks_per_second" in cause(refused)) == (429, True)
    assert 1 <= int(refused.headers["Retry-After"]) <= 1000
    assert [service.post(hook(), client=county).status_code for _ in range(3)] == [200] * 3
    key = {"Authorization": "Bearer general-key"}
    assert [service.http.get("/api/v1/jobs/1", headers=key).status_code for _ in range(3)] == [404, 404, 429]
    value = Scrape(service.http)
    assert [value("rate_limited_total", limit=limit) for limit in ("hooks", "api", "app")] == [1, 1, 0]


def test_the_app_has_its_own_allowance_which_only_a_session_spends(start_service, tmp_path):
    client, server = Client(tmp_path), "https://ehr.example.org/fhir"
    limits = TWO_AT_MOST | {"app_per_second": 0.001}
    service = start_service(
        ehr=[client.entry(rate_limits=limits, smart_client_id="id", fhir_servers=[server])]
    )
    app, page = launched(service, server), f"/runs/{uuid.uuid4()}"
    stranger = service.http.application.test_client()
    assert [stranger.get(app.url(page)).status_code for _ in range(3)] == [401] * 3
    assert [app.get(page).status_code for _ in range(2)] == [404, 404]
    refused = app.get(page)
    assert (refused.status_code, refused.mimetype, "Retry-After" in refused.headers) == (
        429,
        "text/html",
        True,
    )
    assert service.cards(hook(), client=client) == []


def test_forged_and_replayed_tokens_spend_nothing(site):
    service, general, county = site
    used = general.headers(now=NOW)
    assert service.http.post(REVIEW, json=hook(), headers=used).status_code == 200
    for headers in (used, general.headers(now=NOW, key=county.key), {}) * 2:
        assert service.http.post(REVIEW, json=hook(), headers=headers).status_code == 401
    assert service.post(hook(), client=general).status_code == 200


def test_a_call_over_the_limit_never_reaches_the_database(site):
    service, general, _ = site
    with service.store.database.reading() as connection:
        event.listen(connection.engine, "checkout", lambda *_: used.append(True))
    for status in (200, 200, 429):
        used = []
        assert (service.post(hook(), client=general).status_code, bool(used)) == (status, status == 200)


def test_the_default_lets_a_thousand_hooks_a_second_through_for_good():
    buckets = Buckets({"a": RateLimits()}, clock := Clock())
    for _ in range(15):
        assert all(admitted(buckets) for _ in range(1000))
        clock.now += 1


@settings(max_examples=40)
@given(st.lists(st.sampled_from([0, 0, 0, 0.125, 0.5, 60]), max_size=40))
def test_a_bucket_admits_what_a_plain_token_bucket_would(pauses):
    buckets = Buckets({"a": RateLimits(hooks_per_second=2, burst_seconds=1.5)}, clock := Clock())
    tokens = 3
    for pause in pauses:
        clock.now += pause
        tokens = min(tokens + 2 * pause, 3)
        assert admitted(buckets) == (tokens >= 1)
        tokens -= tokens >= 1


def test_waiting_as_long_as_told_is_enough():
    buckets = Buckets({"a": RateLimits(hooks_per_second=0.3, burst_seconds=1)}, clock := Clock())
    assert admitted(buckets)
    with pytest.raises(OverLimit) as refused:
        buckets.check("a", "hooks")
    clock.now += refused.value.retry_after
    assert (refused.value.retry_after, admitted(buckets)) == (4, True)


@pytest.mark.parametrize(
    ("seconds", "queued", "other_is_calling", "refused"),
    [(2, 0, True, True), (0, 2, True, True), (0.5, 0.5, True, False), (2, 2, False, False)],
)
def test_threads_are_kept_only_from_a_slow_tenant_while_another_calls(
    seconds, queued, other_is_calling, refused
):
    shares = ThreadShares(["a", "b"], 4, clock := Clock())
    shares.leave("b", shares.enter("b"))
    clock.now += 0 if other_is_calling else 3600
    for _ in range(3):
        shares.enter("a")
    clock.now += seconds
    with pytest.raises(OverLimit) if refused else nullcontext():
        shares.enter("a", queued)
    shares.enter("b", queued)


def test_a_tenant_whose_hooks_hang_leaves_threads_to_the_others_and_gets_its_own_back(site, monkeypatch):
    service, general, county = site
    service.runtime.thread_shares = ThreadShares(["general", "county"], 4, clock := Clock())
    answer, waiting, go_on = routes.answer, threading.Semaphore(0), threading.Event()

    def slow_for_county(call, tenant, *more, **named):
        if tenant.name == "county":
            waiting.release()
            go_on.wait()
        return answer(call, tenant, *more, **named)

    monkeypatch.setattr(routes, "answer", slow_for_county)
    with ThreadPoolExecutor(3) as pool:
        held = [pool.submit(service.post, hook(), client=county) for _ in range(3)]
        try:
            assert all(waiting.acquire(timeout=60) for _ in held)
            clock.now += 2
            assert service.post(hook(), client=general).status_code == 200
            refused = service.post(hook(context={}), client=county)
        finally:
            go_on.set()
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert [each.result().status_code for each in held] == [200] * 3
    assert service.post(hook(), client=county).status_code == 200
