"""Whether a model's answer is the right one, and how well it chose its tools."""

import re
from collections import Counter
from collections.abc import Sequence

from agents.evaluation.hops.questions import Question

__all__ = ["is_right", "tool_choice"]

_NO_VALUE = re.compile(
    r"\[[^\]]*\]|1\.73 ?m|[×x] ?10\S*|\b10[*^]\d+|CKD-EPI\W*2021|FIB-4|"
    r"\d{4}-\d\d-\d\d|\d\d? [A-Z][a-z]{2} \d{4}"
)
"""Citations, units, names and dates that have digits in them."""
_NUMBER = re.compile(r"(?<![\w.^])-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.(\d+))?")
_COARSEST = 0.01
_SAME_USE = {
    "lab_results": ("run_sql", "query_chart"),
    "examination": ("run_sql", "query_chart"),
    "run_sql": ("query_chart", "lab_results", "examination"),
    "drug_options": ("check_drugs",),
    "chest_scores": ("ask_image",),
}
_PREPARATION = ("list_calculators", "describe_calculator")


def is_right(question: Question, given: str | None) -> bool:
    """The right choice and no other; or, as the first number, the right one, rounded by at most 1%."""
    if not given:
        return False
    if question.choices:
        named = [c for c in question.choices if re.search(rf"\b{re.escape(c)}\b", given, re.IGNORECASE)]
        return [c for c in named if c == question.answer or c not in question.answer] == [question.answer]
    if not (found := _NUMBER.search(_NO_VALUE.sub(" ", given.replace("−", "-")))):
        return False
    wanted = float(question.answer)
    error = abs(float(found[0].replace(",", "")) - wanted) - 1e-9
    exact, rounded = (0.5 / 10 ** len(d) for d in (question.answer.partition(".")[2], found[1] or ""))
    return bool(error <= exact or error <= min(rounded, _COARSEST * abs(wanted)))


def tool_choice(question: Question, called: Sequence[str]) -> float:
    """From 0 to 1: the calls that match the reference's, by name, over the longer of the two lists."""
    spare = Counter(name for name in called if name not in _PREPARATION)
    longer, matched = max(spare.total(), len(question.calls)), 0
    for call in question.calls:
        if name := next((n for n in (call.tool, *_SAME_USE.get(call.tool, ())) if spare[n]), None):
            spare[name] -= 1
            matched += 1
    return matched / longer
