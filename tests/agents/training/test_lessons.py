import json
from itertools import islice

import pytest
from msgspec.structs import replace

from agents.core.model import Reply, ToolRequest
from agents.core.reasoning.protocols import WIRES
from agents.evaluation.hops.questions import Question
from agents.evaluation.hops.templates import BENCHMARK, TRAINING
from agents.training.attempts import Examiner
from agents.training.data import make_data
from agents.training.lessons import WITHDRAWAL, acting, answering, solved
from agents.training.recipe import CannotTrain, Course
from agents.training.scores import gain, share
from tests.builders import ago, chart_of, observation
from tests.training import STAGE, cases, charts

COURSE = Course(hops=2, solved=3, pool=2, test=2, attempts=2, reply_tokens=8)
CHART = chart_of(observation("sodium", 131, at=ago(days=1)), observation("sodium", 140, at=ago(days=5)))
PREVIOUS = Question(patient="p1", hops=1, topic="look-up", text="?", answer="140", unit="mmol/L", calls=())
BOTH, LATEST = (acting("lab_results", {"about": ["sodium"], "each": each}) for each in (2, 1))


def saying(value):
    claim = {"text": f"Sodium {value} mmol/L", "cites": ["R1"]}
    return answering({"claims": [claim], "result": f"{value} mmol/L"})


def sorted_after(folder, *replies):
    """The last reply is given for as long as the loop asks."""

    def speak(prompts):
        turns = (sum(message.role == "assistant" for message in prompt.messages) for prompt in prompts)
        return [replies[min(turn, len(replies) - 1)] for turn in turns]

    examiner = Examiner(STAGE, {"p1": CHART})
    return examiner.sort(examiner.attempt("", [PREVIOUS], speak, folder), k=1)


def learnt(lessons):
    return [turn.reply for lesson in lessons for turn in lesson.turns]


def test_no_template_of_the_test_is_trained_on():
    for ours, theirs in zip(TRAINING, BENCHMARK, strict=True):
        assert len(ours) > 1
        assert not set(ours) & set(theirs)


def test_solutions_of_one_to_five_hops_pass_the_product_s_checks():
    stage = type(STAGE)(STAGE.workflow, max_steps=8)
    for case in islice(cases((1, 2, 3, 4, 5)), 10):
        *calls, answer, again = learnt([solved(stage, case)])
        assert [call.split("Action: ")[1].split()[0] for call in calls] == [
            c.tool for c in case.question.calls
        ]
        assert answer == again
        assert json.loads(answer.removeprefix("Answer: "))["result"].startswith(case.question.answer)


def test_the_test_has_its_own_patients_even_against_agreed_trajectories_and_the_pool_has_no_reasoning():
    lesson = solved(STAGE, next(cases((1,))))
    data = make_data(charts(), STAGE, COURSE, 0, [replace(lesson, patient=c.patient.id) for c in charts()])
    assert {question.patient for question in data.test} == set(data.held_out)
    assert {one.patient for one in (*data.lessons, *data.pool)}.isdisjoint(data.held_out)
    assert (len(data.lessons), data.agreed, len(data.pool), len(data.test)) == (9, 3, 4, 4)
    assert not any(question.calls or question.thoughts for question in data.pool)


@pytest.mark.parametrize(("given", "why"), [([CHART], "two patients"), ([CHART, CHART], "same patient id")])
def test_charts_that_cannot_be_split_by_patient_are_refused(given, why):
    with pytest.raises(CannotTrain, match=why):
        make_data(given, STAGE, COURSE, 0)


def test_a_right_attempt_joins_without_its_slips(tmp_path):
    found = sorted_after(tmp_path, acting("nothing", {}), Reply("Hm."), BOTH, saying(131), saying(140))
    assert (learnt(found.joined), found.reflections) == ([BOTH.text, saying(140).text], [])


def test_a_right_attempt_with_more_calls_than_the_round_allows_is_in_neither_set(tmp_path):
    found = sorted_after(tmp_path, BOTH, LATEST, saying(140))
    assert (found.joined, found.reflections, found.too_long) == ([], [], 1)


def test_a_wrong_answer_is_corrected_from_the_attempt_s_own_results(tmp_path):
    found = sorted_after(tmp_path, BOTH, saying(131))
    (turn,) = found.reflections[0].turns
    assert (found.joined, turn.reply) == ([], saying(140).text)
    assert turn.prompt[-2].text == saying(131).text
    assert turn.prompt[-1].text.startswith("Reflect")


@pytest.mark.parametrize("replies", [(LATEST, saying(131)), (LATEST, saying(140)), (Reply("Hm."),)])
def test_an_answer_that_the_results_do_not_hold_is_withdrawn_even_if_it_was_a_lucky_guess(tmp_path, replies):
    found = sorted_after(tmp_path, *replies)
    assert (found.joined, learnt(found.reflections)) == ([], [WITHDRAWAL.text])


def test_the_compact_protocol_leaves_out_ids_and_sums_and_no_value_or_caution():
    whole = (
        "Gap: 9 [high]\n  sodium = 137 (2 h ago; Observation/a-1)\nWorking\n  = 9\nMind albumin.\nSource: X"
    )
    shown = WIRES["compact"].result(
        ToolRequest("", "calculate", ""), f"{whole}\nK 4 [Observation/b, Patient/c]"
    )
    assert shown.text == "Gap: 9 [high]\n  sodium = 137 (2 h ago)\nMind albumin.\nK 4"


def test_intervals_are_wilson_s_and_a_gain_is_paired():
    assert str(share([True] * 8 + [False] * 2)) == "80% (49 to 94)"
    assert str(share([False] * 40)) == "0% (0 to 9)"
    same = gain([True, False] * 5, [True, False] * 5, range(10))
    assert (same.low, same.high) == (0, 0)
