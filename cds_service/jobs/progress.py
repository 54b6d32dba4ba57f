"""What a clinician who waits for an answer is told of each step. It holds nothing that a model wrote."""

from agents.core.trajectory import (
    AnswerChecked,
    AttemptBegan,
    ChartRead,
    Polled,
    Step,
    ToolAnswered,
    Voted,
    WorkupBegan,
)
from agents.core.wording import capital, counted

__all__ = ["progress_line", "tool_title"]

_TITLES = {
    "patient_summary": "Summary of the chart",
    "rule_findings": "The rules' findings",
    "examination": "Vital signs and examination",
    "lab_results": "Laboratory results",
    "calculate": "Clinical calculator",
    "check_drugs": "Medication safety check",
    "query_chart": "Query of the chart",
    "run_sql": "Query of the chart",
    "run_python": "Calculation in code",
    "search_guidelines": "Search of the guidelines",
    "search_pubmed": "Search of PubMed",
    "search_web": "Search of the web",
    "ask_image": "Question about an image",
}
_CAPITALS = {"icu": "ICU", "news2": "NEWS2", "icd10": "ICD-10", "egfr": "eGFR", "sql": "SQL", "aki": "AKI"}


def tool_title(name: str) -> str:
    """A tool's name in words. Any tool has one, also another package's."""
    return _TITLES.get(name) or capital(" ".join(_CAPITALS.get(word, word) for word in name.split("_")))


def progress_line(step: Step) -> str | None:
    match step:
        case ChartRead():
            return "Read the chart"
        case WorkupBegan():
            return "Ran the rules"
        case AttemptBegan(number=1):
            return "Gave the question to the language model"
        case AttemptBegan():
            return f"Asked again, for trajectory {step.number}"
        case ToolAnswered(outcome="refused"):  # its name is the model's, and may be anything
            return "Sent back a request that could not be carried out"
        case ToolAnswered():
            got = {"result": "read", "missing": "nothing to show", "failed": "failed"}[step.outcome]
            return f"{tool_title(step.tool)}: {got}"
        case AnswerChecked():
            withheld = f"{len(step.withheld) or 'none'} withheld"
            return f"Checked {counted(step.claimed, 'statement')} against the chart: {withheld}"
        case Polled():
            return f"Heard {counted(len(step.agents), 'agent')} in round {step.round}"
        case Voted():
            return f"Compared {len(step.ballots)} answers"
    return None
