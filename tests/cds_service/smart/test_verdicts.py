from contextlib import closing

import pytest
from click.testing import CliRunner

from cds_service.cli import main
from cds_service.settings import Settings
from cds_service.store import migrate
from cds_service.store.cards import WITH_ANSWERS, read_cards
from cds_service.store.database import Database
from tests.builders import ago, observation
from tests.launches import launched
from tests.service import about

POTASSIUM = observation("potassium", 6.8)


def judge(clinic, page, outcome, **form):
    return clinic.app.post(f"{page}/verdict", outcome=outcome, **form)


def rows(clinic):
    store = clinic.service.store
    with store.database.reading() as connection:
        cards = read_cards(connection, store.key, WITH_ANSWERS, {})
        return [(card.uuid, card.shown, card.answer.outcome) for card in cards if card.answer]


def test_a_verdict_on_a_finding_with_no_card_uses_up_no_interruption(open_clinic, database_url):
    with closing(Database(Settings(database_url=database_url))) as database:
        migrate.upgrade(database)
    clinic = open_clinic(POTASSIUM, database_url=database_url)
    page = clinic.finding("Potassium")
    judge(clinic, page, "disagreed", reason="wrong-data", comment="<i>Drip</i> arm")
    assert "You disagreed on 1 Mar 2026, 08:00: The data is wrong. <i>Drip</i> arm" in clinic.text(page)
    [(uuid, shown, outcome)] = rows(clinic)
    assert (shown, outcome) == (False, "disagreed")
    assert clinic.service.answer({"uuid": uuid}).json["unknownCards"] == 1
    assert [card["indicator"] for card in clinic.cards()] == ["critical"]


def test_a_verdict_joins_the_users_own_card_quiets_nothing_and_can_be_changed(open_clinic):
    clinic = open_clinic(POTASSIUM)
    [card] = clinic.cards()
    page = f"/runs/{about(card)['trajectory']}/findings/0"
    judge(clinic, page, "disagreed", comment="No")
    judge(clinic, page, "agreed", comment="No")
    assert rows(clinic) == [(card["uuid"], True, "disagreed"), (card["uuid"], True, "agreed")]
    assert "You agreed" in clinic.text(page)
    assert len(clinic.cards()) == 1
    clinic.service.answer(card)
    judge(clinic, page, "disagreed")
    assert clinic.cards() == []


def test_a_verdict_is_one_users_and_holds_until_the_finding_changes(open_clinic):
    clinic = open_clinic(POTASSIUM)
    judge(clinic, clinic.finding("Potassium"), "agreed")
    assert "You agreed" not in launched(clinic.service, clinic.fhir.url, user="Practitioner/u2").get("/").text
    assert "You agreed" in clinic.app.post("/review", follow_redirects=True).text
    clinic.fhir.add(observation("potassium", 6.8, at=ago(minutes=5)))
    assert "You agreed" not in clinic.app.post("/review", follow_redirects=True).text


@pytest.mark.parametrize(
    ("form", "status"),
    [
        ({"outcome": "accepted"}, 400),
        ({"outcome": "disagreed", "reason": "other"}, 400),
        ({"outcome": "disagreed", "comment": "x" * 2001}, 400),
        ({"outcome": "agreed", "csrf_token": "stale"}, 403),
    ],
)
def test_a_bad_form_saves_nothing_and_says_so(open_clinic, form, status):
    clinic = open_clinic(POTASSIUM)
    response = judge(clinic, clinic.finding("Potassium"), **form)
    assert (response.status_code, rows(clinic)) == (status, [])
    assert "Nothing was saved" in response.text


def test_the_form_comes_back_only_to_this_launch(open_clinic):
    clinic = open_clinic(POTASSIUM)
    page, ask = clinic.finding("Potassium"), clinic.app.url("/ask")
    assert judge(clinic, page, "agreed", next=ask).location == f"{ask}#verdict-0"
    for elsewhere in ("https://example.org/", "//example.org", f"{clinic.app.root}/../../x"):
        assert judge(clinic, page, "agreed", next=elsewhere).location == f"{page}#verdict-0"


def test_the_audit_shows_a_verdict_that_had_no_card(open_clinic):
    clinic = open_clinic(POTASSIUM)
    page = clinic.finding("Potassium")
    judge(clinic, page, "disagreed", reason="known")
    shown = CliRunner().invoke(main, ["audit", "show", page.split("/")[4]])
    assert "mmol/L) | disagreed | Practitioner/u1 | Already known" in " ".join(shown.output.split())
