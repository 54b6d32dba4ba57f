"""The wording of questions. No template is in both sets, so the benchmark's is unseen by a trained model."""

from typing import NamedTuple

__all__ = ["BENCHMARK", "TRAINING", "Templates"]


class Templates(NamedTuple):
    plain: tuple[str, ...]
    branched: tuple[str, ...]
    """With the test, what to give if it holds, and what to give if not."""
    latest: tuple[str, ...]
    previous: tuple[str, ...]
    extreme: tuple[str, ...]
    tally: tuple[str, ...]
    using: tuple[str, ...]
    """Between a score and its inputs."""
    fit: tuple[str, ...]
    unfit: tuple[str, ...]
    conflict: tuple[str, ...]


BENCHMARK = Templates(
    plain=("What is {0}?", "Give {0}.", "Please find {0}.", "I need {0}."),
    branched=(
        "If {0}, give {1}. Otherwise give {2}.",
        "Check whether {0}. If so, what is {1}? If not, what is {2}?",
        "I need one thing: {1} if {0}; otherwise {2}.",
    ),
    latest=("the latest {label}", "the most recent {label}", "the last recorded {label}"),
    previous=("the {label} before the latest one", "the second most recent {label}"),
    extreme=(
        "the {which} of the last {count} {label} values",
        "the {which} {label} among its {count} latest readings",
    ),
    tally=("the number of {label} results in the whole chart", "the count of all {label} readings"),
    using=("worked out with", "calculated from", "using"),
    fit=(
        "the drug for {diagnosis}, out of {drugs}, that passes the safety checks",
        "the drug for {diagnosis}, out of {drugs}, that raises no safety warning for this patient",
    ),
    unfit=(
        "the drug for {diagnosis}, out of {drugs}, that the safety checks rule out",
        "the drug for {diagnosis}, out of {drugs}, that raises a safety warning for this patient",
    ),
    conflict=(
        "the current drug that speaks against starting {drug}",
        "the current drug that clashes with {drug}",
    ),
)

TRAINING = Templates(
    plain=(
        "Tell me {0}.",
        "What was {0}?",
        "Could you look up {0}?",
        "Report {0}, please.",
        "Can you get me {0}?",
        "Show {0}.",
        "I would like to know {0}.",
        "For the ward round: {0}?",
    ),
    branched=(
        "When {0}, report {1}; when not, report {2}.",
        "See if {0}. If yes, tell me {1}. If no, tell me {2}.",
        "Is it true that {0}? Then I want {1}. Else I want {2}.",
        "Provided that {0}, what was {1}? Otherwise, what was {2}?",
        "Find out whether {0}, then show {1} if so and {2} if not.",
        "Tell me {1} if {0}, and otherwise {2}.",
        "Look up {1} in case {0}. Failing that, look up {2}.",
        "One answer, please: {1} when {0}, or else {2}.",
    ),
    latest=(
        "the newest {label}",
        "the current {label}",
        "the last {label} on file",
        "the most recently measured {label}",
        "the patient's latest {label} result",
    ),
    previous=(
        "the previous {label}",
        "the second newest {label}",
        "the last {label} but one",
        "the {label} measured just before the newest",
        "the {label} prior to the most recent result",
    ),
    extreme=(
        "the {which} {label} of the newest {count}",
        "the {which} of the {count} most recent {label} results",
        "the {which} {label} over the past {count} measurements",
        "the {which} value in the latest {count} {label} readings",
    ),
    tally=(
        "the total number of {label} measurements",
        "the number of times {label} was measured",
        "the {label} result count for the entire record",
        "a count of every {label} value on file",
    ),
    using=("based on", "from", "computed with", "taking", "if you use"),
    fit=(
        "the one of {drugs} that is safe here for {diagnosis}",
        "the option for {diagnosis} with no warning, among {drugs}",
    ),
    unfit=(
        "the one of {drugs} that is unsafe here for {diagnosis}",
        "the option for {diagnosis} that gets a warning, among {drugs}",
    ),
    conflict=(
        "the medicine on the list that conflicts with {drug}",
        "the drug already taken that is a problem with {drug}",
        "the active medication that argues against adding {drug}",
    ),
)
