"""Why something was not done, for its two readers: a clinician, and whoever runs Chartside."""

import re

_SENTENCE_END = re.compile(r"(?<=[.?]) +(?=[A-Z])")
_TECHNICAL = re.compile(r"\[[a-z]+\]|[A-Za-z]_[A-Za-z]|\bendpoint\b|pip install|`|\.mode = ")


def by_reader(reason: str) -> tuple[str, str]:
    """Its plain sentences, and those that name a setting, an endpoint or a command."""
    sentences = _SENTENCE_END.split(reason)
    technical = [own for own in sentences if _TECHNICAL.search(own)]
    return " ".join(own for own in sentences if own not in technical), " ".join(technical)
