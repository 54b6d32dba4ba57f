import json
from pathlib import Path

from click.testing import CliRunner

from cds_service.cli import main
from tests.service import ids


def test_a_printed_chart_is_whole_and_gets_its_storys_cards():
    Path("chart.json").write_text(CliRunner().invoke(main, ["demo", "chart", "kidney"]).stdout)
    assessed = CliRunner().invoke(main, ["assess", "chart.json", "--json", "--no-audit"])
    assert ids(json.loads(assessed.stdout)["cards"])[:2] == ["critical-lab", "aki"]
