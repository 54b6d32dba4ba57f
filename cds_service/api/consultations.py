"""The bodies that ask for a differential, or for the reply to a message."""

import re
from typing import Annotated, Literal, Self

from msgspec import Meta, Raw, Struct
from msgspec.structs import replace

from agents.core.context import Context
from agents.core.run import Request
from agents.pipelines.differential.consulting import PERSON
from agents.tools.diagnoses import INDEXED
from cds_service.bodies import decode_body
from cds_service.consultation import MODEL_SECONDS
from cds_service.refusal import Refusal

__all__ = ["Complaint", "Text"]

_QUOTED = re.compile(
    r"(?<=enum value) .*(?= - at `\$)|(?<=unknown field) `(?![a-z_]{1,30}`\.$).*`", re.DOTALL
)
"""msgspec repeats a wrong choice or field, which may be about a patient. A mistyped field's name is kept."""


class Text(Struct, forbid_unknown_fields=True):
    text: str
    chart: Raw = Raw()

    @classmethod
    def read(cls, body: bytes, what: str) -> Self:
        """Raises Refusal."""
        try:
            return decode_body(body, cls, what)
        except Refusal as refusal:
            raise Refusal(refusal.status, refusal.code, _QUOTED.sub("", refusal.message)) from None

    @property
    def bundle(self) -> bytes:
        return b"" if self.chart == Raw(b"null") else bytes(self.chart)

    def request(self, context: Context) -> Request:
        return Request(text=self.text, seconds=MODEL_SECONDS)


class Complaint(Text):
    age: Annotated[float, Meta(ge=0, le=120)] | None = None
    sex: Literal["female", "male"] | None = None
    voice: Literal["clinical", "plain"] = "clinical"
    answers: dict[str, bool | None] = {}
    rounds: Annotated[int, Meta(ge=0, le=1000)] = 0

    def request(self, context: Context) -> Request:
        known = context.get(INDEXED).findings
        for place, (name, answer) in enumerate(self.answers.items(), 1):
            if name in PERSON and answer is not None:
                raise Refusal(
                    400, "value", f"Give {name} as a field of its own, or null in answers if unknown."
                )
            if name not in PERSON and name not in known:
                raise Refusal(
                    400, "value", f"Key {place} of answers is no question's id. Use those in asked."
                )
        return replace(
            super().request(context),
            age=self.age,
            sex=self.sex,
            voice=self.voice,
            answers=tuple(self.answers.items()),
            rounds=self.rounds,
        )
