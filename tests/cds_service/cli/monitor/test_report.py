import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner
from sqlalchemy import select, update

from cds_service.cli import main
from cds_service.store.schema import outcomes, run_contents
from cds_service.store.sealing import OUTCOME
from tests.builders import NOW, ago, blood_pressure, icu_encounter, observation, patient
from tests.service import Client, about, hook

LONG_AGO = ("--days", "36500")


def run(*arguments, code=0):
    result = CliRunner().invoke(main, ["monitor", *arguments], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def reports(*arguments, code=0):
    lines = run(*LONG_AGO, "--json", *arguments, code=code).stdout.splitlines()
    return {report["tenant"]: report for report in map(json.loads, lines)}


def imported(text, *arguments, code=0, encoding="utf-8"):
    Path("outcomes.csv").write_text(text, encoding=encoding)
    result = run("outcomes", "outcomes.csv", "--json", *arguments, code=code)
    return json.loads(result.stdout) if result.stdout else result.stderr


def chart(id, *resources):
    return hook(patient(id=id), *(r | {"subject": {"reference": f"Patient/{id}"}} for r in resources))


def in_icu(id="p1"):
    vitals = observation("heart-rate", 120), blood_pressure(90, 50)
    return chart(id, icu_encounter(ago(hours=20)), *vitals, observation("sodium", 140))


def deaths(tenant="local"):
    return next(c for c in reports()[tenant]["calibration"] if c["model"] == "icu-mortality")


def test_an_empty_record_is_not_all_well():
    assert "not all could be judged" in run().stdout
    assert reports("--strict", code=1)["local"]["status"] == "incomplete"


def test_silent_predictions_meet_outcomes_that_can_be_repeated_corrected_and_withdrawn(
    start_service, database_url, monkeypatch
):
    monkeypatch.setenv("CHARTSIDE_DATABASE_URL", database_url)
    if database_url.startswith("postgres"):
        assert CliRunner().invoke(main, ["db", "upgrade"]).exit_code == 0
    service = start_service(silent=True, database_url=database_url, data_dir=Path("data").resolve())
    for id in ("patient-one", "patient-one", "patient-two"):
        assert service.cards(in_icu(id)) == []
    assert (deaths()["stays"], deaths()["waiting"]) == (2, 2)

    table = "patient,died,discharged\npatient-one,{},2026-03-05 10:00\npatient-two,,\nstranger,1,\n"
    first = imported(table.format(0))
    assert (first["added"], first["empty"], first["unmatched"]) == (2, 1, 1)
    assert imported(table.format(0))["unchanged"] == 2
    assert imported(table.format(1))["corrected"] == 1
    found = deaths()
    assert (found["known"], found["waiting"], found["periods"][0]["performance"]["events"]) == (1, 1, 1)
    with service.store.database.reading() as connection:
        rows = connection.execute(select(outcomes)).mappings().all()
    assert not any(b"patient-one" in OUTCOME.read(service.store.key, row) for row in rows)
    assert imported(table.format(1), "--withdraw")["withdrawn"] == 2
    assert deaths()["known"] == 0


def test_outcomes_stay_with_their_tenant(start_service, tmp_path):
    clients = [Client(tmp_path, name, f"https://{name}.example.org") for name in ("north", "south")]
    service = start_service(ehr=[c.entry() for c in clients], data_dir=tmp_path / "data")
    for client in clients:
        service.cards(in_icu(), client=client)
    Path("chartside.toml").write_text(
        "".join(
            f'[[ehr]]\nname="{c.name}"\nissuer="{c.issuer}"\njwks_file="{c.jwks_file}"\n' for c in clients
        )
    )
    assert imported("patient,died\np1,1\n", code=1)["unmatched"] == 1
    imported("patient,died\np1,1\n", "--ehr", "south")
    assert (deaths("north")["known"], deaths("south")["known"]) == (0, 1)
    assert list(reports("--ehr", "south")) == ["south"]
    assert "no [[ehr]] named" in run("--ehr", "suoth", code=2).stderr


@pytest.fixture
def service(start_service, tmp_path):
    return start_service(data_dir=tmp_path / "data")


def test_a_table_from_a_spreadsheet_matches_ids_that_lost_their_zeros(service):
    service.cards(in_icu("007"))
    done = imported(
        "Deaths\r\nPatient ID;Died in hospital;Hospital days\r\n7;WAHR;3,5\r\n", encoding="utf-16"
    )
    assert (done["added"], deaths()["known"]) == (2, 1)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("patient,died\np1,1\np1,0\n", "repeats the patient of line 2"),
        ("patient,died\np1,1\np2,maybe\n", "line 3: died must be"),
        ("patient,discharged\np1,03/04/2026\n", "two ways"),
        ("patient,admitted,discharged\np1,2026-03-02,2026-03-01\n", "before admitted"),
        (f"patient,discharged\np1,{datetime.now(UTC).year + 1}-01-01\n", "in the future"),
        ("patient,weight\np1,80\n", "died"),
    ],
)
def test_a_bad_table_names_its_cause_and_stores_nothing(service, table, cause):
    service.cards(in_icu())
    assert cause in imported(table, code=1)
    with service.store.database.reading() as connection:
        assert connection.execute(select(outcomes)).all() == []


def test_a_planted_change_of_unit_exits_1_and_is_named(service):
    for number in range(55):
        value = (0.8 + number % 5 / 10) * (88.4 if number >= 40 else 1)
        service.now = NOW + timedelta(hours=6 * number)
        service.cards(chart(f"p{number}", observation("creatinine", value, at=ago(service.now, hours=1))))
        if number == 39:
            assert reports()["local"]["status"] == "incomplete"
    text = " ".join(run(*LONG_AGO, code=1).stdout.split())
    assert "ALARM Creatinine" in text
    assert (
        "88 times higher (median 88.4 against 1 mg/dL): umol/L sent as mg/dL? Since about 2026-03-11" in text
    )


def test_cards_are_counted_by_alert_with_the_last_answer_and_never_a_comment(service):
    for number in range(30):
        body = chart(f"p{number}", observation("potassium", 7.1))
        first, again = (service.cards(body)[0] for _ in range(2))
        assert about(first)["id"] == "critical-lab"
        service.answer(first, "accepted")
        service.wait(seconds=1)
        reason = {"reason": {"code": "wrong-data"}, "userComment": "Mrs Secret's sample"}
        service.answer(again, overrideReason=reason)
    report = reports(code=1)["local"]
    [row] = report["cards"]
    assert (row["shown"], row["alerts"], row["accepted"], row["overridden"]) == (60, 30, 0, 30)
    assert row["reasons"] == {"The data is wrong": 30}
    assert "Secret" not in json.dumps(report)
    assert reports("--overridden", "0.95")["local"]["status"] == "incomplete"


def test_a_record_that_has_gone_quiet_says_so(service):
    service.now = datetime.now(UTC) - timedelta(days=30)
    service.cards(chart("p1"))
    assert "No run has been recorded since" in run().stdout
    assert json.loads(run("--days", "7", "--json").stdout)["runs"] == 0


def test_a_damaged_run_is_an_alarm_and_costs_no_other(service):
    service.cards(in_icu("p1"))
    with service.store.database.writing() as connection:
        connection.execute(update(run_contents).values(body=b"changed"))
    service.cards(in_icu("p2"))
    report = reports(code=1)["local"]
    assert (report["runs"], report["signals"][0]["kind"]) == (1, "unreadable")
