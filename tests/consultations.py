"""The app's Ask, Differential, Message and Trajectory pages, for the patient with a kidney injury."""

import html
import re

from tests.launches import launched

MARKUP = "<img src=x onerror=alert(1)>"
TOKEN = "the-users-access-token"


def other_patients(app, ehr):
    return launched(app.service, ehr.url, patient="p2", token=TOKEN)


def words(response):
    """What a reader sees. Markup that was escaped stays, and any that was not is gone."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def link(response, text):
    found = re.findall(r'<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>', response.text, re.S)
    return next(url for url, label in found if text in html.unescape(label))


def latest_run(app):
    runs = app.service.store.runs
    return runs.load("local", runs.latest("local", 1)[0].id).assessment
