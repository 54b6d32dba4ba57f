import re
from itertools import islice
from random import Random

import pytest
from msgspec.structs import replace

from agents.core import toolbox
from agents.core.context import Context
from agents.core.run import Run
from agents.evaluation.hops.facts import Call, Facts, Unaskable
from agents.evaluation.hops.marking import is_right, tool_choice
from agents.evaluation.hops.questions import Question, make_cases
from tests.benchmark_charts import history
from tests.builders import ago, chart_of, observation

CHART, CONTEXT = chart_of(*history()), Context()
CALLS = (Call("lab_results", {}), Call("calculate", {}))
NUMBER = Question(patient="p1", hops=2, topic="calculation", text="", answer="57.7", calls=CALLS)
DRUG = replace(NUMBER, answer="naproxen", choices=("colchicine", "naproxen", "prednisone"))


def drawn(count, seed=0):
    return [case.question for case in islice(make_cases([CHART], CONTEXT, seed), count)]


def readings(*values, unit=None):
    results = [observation("creatinine", v, unit, at=ago(days=n + 1)) for n, v in enumerate(values)]
    facts = Facts(Run(chart_of(*results)), Random(0))
    for _ in range(60):
        try:
            yield facts.reading()
        except Unaskable:
            continue


def test_a_seed_fixes_the_questions_and_each_has_as_many_calls_as_hops():
    questions = drawn(10)
    assert questions[:5] == drawn(5) != drawn(5, seed=1)
    assert [q.hops for q in questions] == [len(q.calls) for q in questions] == [1, 2, 3, 4, 5] * 2


def test_a_reading_is_what_its_words_say_in_the_laboratory_s_unit():
    wanted = {"before|second": "150", "highest": "210", "lowest": "70", "latest|recent|recorded": "97"}
    found = list(readings(97, 150, 70, 210, unit="umol/L"))
    assert {fact.answer for fact in found} == {"97", "150", "70", "210"}
    for fact in found:
        meant = next(value for words, value in wanted.items() if re.search(words, fact.phrase))
        assert (fact.answer, fact.unit) == (
            "150" if meant == "210" and "three" in fact.phrase else meant,
            "µmol/L",
        )


def test_a_bound_is_never_asked_for_or_compared():
    assert {fact.answer for fact in readings(1.2, "<0.2", 3.0)} == {"1.2"}


def test_the_conditions_lead_to_the_answer_and_only_the_last_one_decides():
    run, branches = Run(CHART, context=CONTEXT), set()
    for question in (q for q in drawn(40) if q.text.startswith(("If", "Check"))):
        limits = re.findall(r" is (above|over|more than|below|under|less than) (-?[\d.]*\d)", question.text)
        truths = []
        for (word, limit), call in zip(limits, question.calls, strict=False):
            result = toolbox.call(run, toolbox.find(call.tool), call.arguments)
            if call.tool == "calculate":
                value = result.value
            else:
                values = [
                    m.value for m in CHART.results(call.arguments["about"][0])[-call.arguments["each"] :]
                ]
                clause = question.text.partition(f" is {word} {limit}")[0].rpartition(", ")[2]
                value = (
                    max(values) if "highest" in clause else min(values) if "lowest" in clause else values[0]
                )
            truths.append((value > float(limit)) == (word in ("above", "over", "more than")))
        assert truths[:-1] == [", and " in question.text] * (len(truths) - 1)
        branches.add(truths[-1])
        if question.choices:
            then, otherwise = re.split("Otherwise|If not", question.text)
            arguments = question.calls[-1].arguments
            assert (arguments.get("diagnosis") or arguments["drugs"][0]) in (
                then if truths[-1] else otherwise
            )
    assert branches == {True, False}


@pytest.mark.parametrize(
    ("given", "right"),
    [
        ("57.7 mL/min/1.73m2", True),
        ("eGFR (CKD-EPI 2021) on 4 Mar 2026 [R2]: 57.68", True),
        ("58", True),
        ("57", False),
        ("57.9", False),
        ("-57.7", False),
        ("60 or 57.7", False),
        ("unknown", False),
        (None, False),
    ],
)
def test_a_number_may_be_rounded_but_not_hedged(given, right):
    assert is_right(NUMBER, given) is right


def test_a_small_number_may_not_lose_its_decimals():
    assert not is_right(replace(NUMBER, answer="1.4"), "1 mg/dL")


@pytest.mark.parametrize(
    ("given", "right"), [("Naproxen.", True), ("naproxen or prednisone", False), ("no", False)]
)
def test_a_choice_must_be_named_alone(given, right):
    assert is_right(DRUG, given) is right


@pytest.mark.parametrize(
    ("called", "mark"),
    [
        (["run_sql", "describe_calculator", "calculate"], 1),
        (["calculate"], 0.5),
        (["lab_results", "calculate", "medications", "calculate"], 0.5),
        ([], 0),
    ],
)
def test_missing_and_needless_calls_both_cost(called, mark):
    assert tool_choice(NUMBER, called) == mark
