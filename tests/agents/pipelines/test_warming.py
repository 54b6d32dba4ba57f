import subprocess
import sys

import pytest

_AFTER_WARMING = """
import sys
from agents.core.context import Context
from agents.core.run import Request
from agents.pipelines.catalogue import pipeline
from agents.pipelines.warming import load_assets
from tests.builders import ago, chart_of, encounter, medication, observation

visit = encounter(ago(hours=2), setting="EMER", reasonCode=[{"text": "Chest pain"}])
chart = chart_of(visit, medication("warfarin 5 mg"), observation("potassium", 6.9))
context, opened = Context(), []
load_assets(context)
sys.addaudithook(lambda event, arguments: event == "open" and opened.append(arguments[0]))
found = [
    finding.id
    for name, text in (("review", None), ("differential", "A sore ear"), ("message", "May I drink wine?"))
    for finding in pipeline(name)(chart, Request(text=text), context).findings
]
print(found.count("differential"), "critical-lab" in found, "message" in found, opened)
"""


@pytest.mark.service
def test_once_a_server_is_warm_no_review_differential_or_message_reads_a_file():
    done = subprocess.run([sys.executable, "-c", _AFTER_WARMING], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("2 True True []\n", "")
