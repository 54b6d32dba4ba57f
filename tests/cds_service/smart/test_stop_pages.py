"""Ordinary mistakes end on a plain page, and cost nothing that was typed."""

from sqlalchemy import update

from cds_service.store.schema import run_contents
from tests.builders import observation
from tests.consultations import MARKUP, words

OWN_PAGE = {"Sec-Fetch-Site": "same-origin"}


def test_a_wrong_method_or_an_odd_address_gets_a_page(open_clinic):
    clinic = open_clinic(observation("potassium", 6.8), max_body_mb=0.01)
    finding, app = clinic.finding("Potassium"), clinic.app
    for method, url in (
        ("POST", finding),
        ("DELETE", app.url("/ask")),
        ("GET", app.url("/review")),
        ("POST", "/smart/launch"),
        ("GET", finding + "9" * 400),
        ("GET", f"{finding}/images/0"),
        ("GET", app.url("/ask/%00")),
        ("GET", app.url("/runs/%00?waiting=%00")),
    ):
        response = clinic.service.http.open(url, method=method)
        assert (response.status_code, "This page is not available" in words(response)) == (404, True), url
    assert "too much to send" in words(app.post("/message", text="a" * 20_000))


def test_text_that_is_sent_after_the_session_has_ended_is_handed_back(open_clinic):
    clinic = open_clinic()
    clinic.service.wait(days=31)

    def send(headers):
        return clinic.service.http.post(clinic.app.url("/message"), data={"text": MARKUP}, headers=headers)

    assert f"was not saved. Copy it before you leave. {MARKUP}" in words(send(OWN_PAGE))
    assert "onerror" not in send({"Sec-Fetch-Site": "cross-site"}).text


def test_a_damaged_record_says_so_and_the_chart_can_still_be_reviewed(open_clinic):
    clinic = open_clinic(observation("potassium", 6.8))
    finding = clinic.finding("Potassium")
    with clinic.service.store.database.writing() as connection:
        connection.execute(update(run_contents).values(body=b"damaged"))
    assert "This record cannot be read" in words(clinic.app.get(finding))
    assert "Potassium 6.8" in clinic.text()
