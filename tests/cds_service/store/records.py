"""A record with something in every table, and ways to look at it and to damage it."""

import json
import uuid
from datetime import timedelta
from functools import cache

from click.testing import CliRunner
from msgspec.structs import replace
from sqlalchemy import func, select, text

from agents.evaluation.monitoring.joining import Outcome
from cds_service.assessment import Caller, assess
from cds_service.cli import main
from cds_service.hooks.feedback import Feedback
from cds_service.settings import Settings
from cds_service.store.formats import JobInput
from cds_service.store.launches import Launch
from cds_service.store.outcomes import OutcomeStore
from cds_service.store.verify import verify
from cds_service.store.views import View
from cds_service.tenants import load_tenant
from tests.builders import NOW, chart_of, observation, patient

CALLER = Caller("patient-view", "", "Practitioner/planted-user")


@cache
def _assessed():
    resources = (patient(name=[{"family": "Plantedname"}]), observation("potassium", 7.1))
    run = assess(chart_of(*resources), load_tenant(Settings()), CALLER)
    return replace(run, result=replace(run.result, images={"heat-map": b"planted heat map"}))


def run_of(patient_id="p1", linked=()):
    """The same critical potassium each time, under new ids."""
    run = _assessed()
    chart = replace(run.chart, patient=replace(run.chart.patient, id=patient_id, linked_ids=linked))
    cards = tuple(card | {"uuid": str(uuid.uuid4())} for card in run.cards)
    return replace(run, id=str(uuid.uuid4()), chart=chart, cards=cards)


def saved(store, patient_id="p1", tenant="local", at=NOW, linked=()):
    store.runs.save(tenant, run := run_of(patient_id, linked), at)
    return run


def fill(store, patient_id="p1", tenant="local", at=NOW):
    """Three entries: a run, its card's override and a view. Returns the run and a job's claim."""
    run = saved(store, patient_id, tenant, at, linked=(f"{patient_id}-old",))
    store.cards.save_feedback(tenant, [Feedback(run.cards[0]["uuid"], "overridden", comment="planted")], at)
    launch = Launch(tenant, "", patient_id, CALLER.user, "planted-token", at + timedelta(minutes=30))
    store.launches.save(run.id, "secret", launch, at - timedelta(days=9999))
    store.views.save(launch, View(at, CALLER.user, patient_id, "planted-page", run.id))
    job = store.queue.ask(tenant, "ask", "agents", JobInput(run.chart, CALLER), run.id.encode(), at).job
    store.jobs.give_back(store.jobs.claim(job.id, at), "planted error", at)
    claim = store.jobs.claim(job.id, at + timedelta(minutes=1))
    store.jobs.note_progress(claim, 1, "planted step", at)
    outcome = Outcome(model="icu-mortality", happened=True)
    OutcomeStore(store.database, store.key).save(tenant, [(claim.job.patient_key, outcome)], at)
    return run, claim


def count(store, table, **where):
    with store.database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(table).filter_by(**where))


def change(store, *statements, **values):
    with store.database.writing() as connection:
        for statement in statements:
            connection.execute(text(statement) if isinstance(statement, str) else statement, values)


def rows(store, table):
    with store.database.reading() as connection:
        return [dict(row) for row in connection.execute(select(table)).mappings()]


def faults(store, *checkpoints):
    """The kinds found, for each tenant that has any."""
    reports = verify(store, checkpoints)
    return {report.tenant: {fault.kind for fault in report.faults} for report in reports if not report.ok}


def chartside(*arguments, code=0):
    result = CliRunner().invoke(main, [str(part) for part in arguments], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def printed(*arguments, code=0):
    return [json.loads(line) for line in chartside(*arguments, code=code).stdout.splitlines()]
