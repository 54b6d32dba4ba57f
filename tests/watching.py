"""Reading a service's log and its metrics, as an operator's tools would."""

import io
import json
import logging
import sys
import threading
import warnings
from contextlib import contextmanager, redirect_stderr

import pytest
from prometheus_client.parser import text_string_to_metric_families

from cds_service.logs import PACKAGES, start_logging

TOKEN = "the-token-of-prometheus"
AS_PROMETHEUS = {"Authorization": f"Bearer {TOKEN}"}


class Log(io.StringIO):
    @property
    def lines(self):
        return [json.loads(line) for line in self.getvalue().splitlines()]


@contextmanager
def logging_as_served(form="json"):
    """Within the block this process logs as `chartside serve` does."""
    factory, levels = logging.getLogRecordFactory(), [logging.getLogger(name).level for name in PACKAGES]
    with pytest.MonkeyPatch.context() as patch, redirect_stderr(Log()) as log, warnings.catch_warnings():
        patch.setattr(logging.getLogger(), "handlers", [])
        hooks = (sys, "excepthook"), (sys, "unraisablehook"), (threading, "excepthook")
        for module, name in (*hooks, (logging, "raiseExceptions")):
            patch.setattr(module, name, getattr(module, name))
        warnings.simplefilter("always")
        try:
            start_logging(form=form)
            yield log
        finally:
            logging.setLogRecordFactory(factory)
            for name, level in zip(PACKAGES, levels, strict=True):
                logging.getLogger(name).setLevel(level)


class Scrape:
    def __init__(self, http, headers=None):
        response = http.get("/metrics", headers=headers)
        assert response.status_code == 200
        self.text = response.text
        self.samples = [
            each for family in text_string_to_metric_families(self.text) for each in family.samples
        ]

    def __call__(self, name, **labels):
        """The sum of the matching series; None if there is none."""
        named = (each for each in self.samples if each.name == f"chartside_{name}")
        values = [each.value for each in named if labels.items() <= each.labels.items()]
        return sum(values) if values else None
