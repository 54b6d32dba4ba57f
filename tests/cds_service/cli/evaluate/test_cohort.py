import json
import re
import shutil
import zlib
from pathlib import Path

import pytest
from click.testing import CliRunner
from lxml import html

from agents.evaluation import report, scoring
from agents.evaluation.predictions import load_predictions
from agents.pipelines.strategies import STRATEGIES
from cds_service.cli import main
from fhir_adapter.importers import physionet2012
from tests.agents.risk.invented import write_invented_stays
from tests.browser import axe_problems, overflows
from tests.servers.scripted_llm import raw

DOWN = raw(400, {"error": {"message": "Out of order."}})


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(report, "RESAMPLES", 50)


@pytest.fixture(scope="module")
def stays(tmp_path_factory):
    return write_invented_stays(tmp_path_factory.mktemp("stays"), 40)


@pytest.fixture
def model(llm, monkeypatch):
    llm.use(monkeypatch)
    llm.script(guess)
    return llm


def guess(request):
    chance = zlib.crc32(json.dumps(request["messages"]).encode()) % 100 / 100
    choices = {"experts": ["cardiologist"], "complexity": "low", "approve": "yes"}
    return json.dumps({"answer": "yes" if chance > 0.5 else "no", "chance_of_yes": chance} | choices)


def evaluate(*arguments):
    return CliRunner().invoke(main, ["evaluate", *map(str, arguments)], catch_exceptions=False)


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_table_of_predictions_gives_the_contracts_json():
    Path("p.csv").write_text("label,probability\n0,0.1\n0,0.4\n1,0.35\n1,0.8\n1,\n")
    [found] = lines(evaluate("predictions", "p.csv", "--json", "--threshold", 0.35))
    figures = [found[name] for name in ("n", "auroc", "auprc", "ece", "brier", "abstained")]
    assert figures == pytest.approx([4, 0.75, 5 / 6, 0.3375, 0.158125, 1])
    assert [(alert["per_100"], alert["ppv"]) for alert in found["alerts"]] == [(75, pytest.approx(2 / 3))]
    assert found["intervals"]["brier"][0] < found["brier"] < found["intervals"]["brier"][1]


def test_one_class_and_bare_percentages_are_refused_until_told():
    Path("one.csv").write_text("label,probability\n1,0.1\n1,0.4\n")
    Path("percent.csv").write_text("label,probability\n0,0.5\n1,40\n")
    one, percent = evaluate("predictions", "one.csv"), evaluate("predictions", "percent.csv")
    assert (one.exit_code, percent.exit_code) == (1, 1)
    assert ["only one class" in one.stderr, "percentages" in percent.stderr] == [True, True]
    assert lines(evaluate("predictions", "percent.csv", "--percent", "--json"))[0]["predicted"] == 0.2025


def test_a_tiny_table_with_certainties_is_measured_and_says_what_not_to_trust():
    Path("p.csv").write_text("label,probability\n0,1\n1,0\n0,0\n1,1\n1,1\n")
    done = evaluate("predictions", "p.csv", "--json")
    assert [lines(done)[0][name] for name in ("auroc", "ece", "brier")] == pytest.approx([7 / 12, 0.4, 0.4])
    assert ["certain and wrong in 2 cases" in done.stderr, "intervals are too narrow" in done.stderr] == [
        True
    ] * 2


def test_an_interval_holds_its_own_figure_though_resampling_inflates_a_small_ece():
    rows = "".join(f"{int(n < tenth)},0.{tenth}\n" for tenth in range(1, 10) for n in range(10))
    Path("p.csv").write_text("label,probability\n" + rows)
    [found] = lines(evaluate("predictions", "p.csv", "--json"))
    assert found["intervals"]["ece"][0] == found["ece"] == pytest.approx(0)


def test_the_report_stands_alone_names_no_patient_and_keeps_a_tables_text_as_text():
    race = "<script>alert(1)</script>"
    rows = [(f"secret{n}", n % 2, n, race if n < 30 else "Few") for n in range(34)]
    for name, lift in (("old", 0), ("new", 0.3)):
        body = "".join(f"{id},{y},{n / 50 + y * lift},{group}\n" for id, y, n, group in rows)
        Path(f"{name}.csv").write_text("patient,label,probability,race\n" + body)
    _, new = lines(evaluate("predictions", "old.csv", "new.csv", "--out", "out", "--json"))
    assert new["versus"]["intervals"]["auroc"][0] > 0
    assert [(g["name"], g["small"], "auroc" in g) for g in new["groups"]] == [
        (race, True, True),
        ("Few", True, False),
    ]
    assert not any("secret" in file.read_text() for file in Path("out").iterdir())
    page = html.parse("out/report.html")
    assert page.xpath("//script | //link | //@src | //@href[not(starts-with(., '#'))]") == []
    assert race in page.getroot().text_content()
    assert len(page.xpath("//figure/svg")) == 8
    assert not re.search("nan|inf", " ".join(page.xpath("//svg//@points")))


def test_processes_give_the_same_predictions_and_count_who_was_not_scored(stays, monkeypatch):
    monkeypatch.setattr(scoring, "_PER_PROCESS", 1)
    alone, parallel = (evaluate("cohort", stays, "--workers", n, "--out", n, "--json") for n in (1, 2))
    [found] = lines(alone)
    assert lines(parallel) == [found]
    assert (found["asked"], found["n"], found["abstained"], alone.exit_code) == (40, 37, 3, 0)
    assert "for adults" in found["unanswered"][0]["reason"]
    assert found["auroc"] > 0.7
    assert lines(evaluate("predictions", "2/predictions.json", "--json")) == [found]


def test_the_models_own_training_data_is_called_no_validation(stays):
    shutil.copytree(stays, "own")
    Path("own/CREDIT.txt").write_text(physionet2012.CREDIT)
    warned = "are the ICU model's own training data"
    assert warned in evaluate("cohort", "own", "--sample", 4, "--json").stderr
    assert "training data" in Path("evaluation/report.html").read_text()
    assert warned not in evaluate("cohort", stays, "--sample", 4, "--json").stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--model", "zeroshot"], "Did you mean 'zero-shot'"),
        (["--model", "zero-shot"], "No language model is configured"),
        (["--model", "chest-xray"], "Give chest-xray an --outcome"),
        (["--model", "fusion"], "No fusion is in force"),
        (["--modalities", "summary"], "only to strategies"),
    ],
)
def test_a_model_that_cannot_be_run_is_a_usage_error_before_anything_is_written(stays, arguments, cause):
    done = evaluate("cohort", stays, *arguments)
    assert (done.exit_code, cause in done.stderr, Path("evaluation").exists()) == (2, True, False)


@pytest.mark.server
def test_the_estimate_asks_nothing_and_an_outage_alone_is_asked_again(stays, model):
    line = ("cohort", stays, "--model", "zero-shot", "--sample", 8, "--workers", 1, "--json")
    [estimate] = lines(evaluate(*line, "--estimate", "--price", 1e6, 0))
    assert (estimate["calls"], estimate["price"], model.requests) == (8, estimate["tokens_in"], [])

    model.script(guess, "Hard to say.", DOWN)
    stopped = evaluate(*line)
    [found] = lines(stopped)
    assert (found["n"], found["failed"], stopped.exit_code) == (1, 4, 1)
    assert "Unfinished: 5 of 8" in stopped.stderr
    assert lines(evaluate(*line, "--estimate"))[0]["calls"] == 6

    model.script(guess)
    model.requests.clear()
    resumed = evaluate(*line)
    [found] = lines(resumed)
    assert (found["n"], found["failed"], len(model.requests), resumed.exit_code) == (7, 1, 6, 0)
    assert load_predictions(Path("evaluation/predictions.json"))[0].rows[1].probability is None
    assert found["usage"]["calls"] == 8
    assert lines(evaluate(*line, "--estimate", "--steps", 3))[0]["calls"] == 8


@pytest.mark.server
def test_an_ablation_hides_a_modality_and_is_compared_with_the_whole(stays, model):
    whole, ablated = lines(evaluate("cohort", stays, "--model", "vote", "--sample", 3, "--ablate", "--json"))
    assert (whole["usage"]["seen"], ablated["usage"]["seen"]) == ({"summary+series": 3}, {"summary": 3})
    assert (ablated["model"], ablated["versus"]["model"]) == ("vote:summary", "vote")
    assert whole["consensus"]["polled"] == 3


@pytest.mark.server
def test_one_command_gives_the_papers_table_beside_the_supervised_models(stays, model):
    done = evaluate("compare", stays, "--outcome", "long-stay", "--sample", 2, "--balanced", "--rounds", 1)
    table = Path("evaluation/table.md").read_text()
    methods = [row.split("|")[2].strip() for row in table.splitlines()[2:]]
    assert methods == ["ICU model", "Text baseline", *(strategy.title for strategy in STRATEGIES.values())]
    assert table in done.stdout
    assert "None of these stays has the modality image or reports" in done.stdout


@pytest.mark.server
def test_the_report_is_accessible_in_both_colour_schemes_and_fits_a_phone(stays, model, chromium):
    evaluate("compare", stays, "--outcome", "long-stay", "--strategy", "vote", "--sample", 24)
    with chromium.new_context(viewport={"width": 400, "height": 800}) as context:
        page = context.new_page()
        page.set_content(Path("evaluation/report.html").read_text())
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            assert axe_problems(page) == []
        assert not overflows(page)
