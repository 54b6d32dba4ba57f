"""The kinds of value that several tables of settings share."""

import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from cds_service.addresses import base_url


def origin(url: str) -> str:
    """A browser origin, as browsers spell it. Raises ValueError."""
    if urlsplit(normal := base_url(url)).path:
        raise ValueError("an origin has no path, as in https://ehr.example.org")
    return normal


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("it must be the name of the variable that holds the key, not the key")
    return name


BaseUrl = Annotated[str, AfterValidator(base_url)]
DailyTokens = Annotated[int, Field(ge=0, le=10**15)]
ModelName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
VariableName = Annotated[str, AfterValidator(_variable)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def overlaid(under: Any, over: Any) -> Any:
    """Tables merge key by key; anything else is replaced."""
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: overlaid(under.get(key), value) for key, value in over.items()}
