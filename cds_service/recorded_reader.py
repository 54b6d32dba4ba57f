"""For a replay: what the archive and the chest model gave a run, served again from its trajectory."""

import msgspec

from agents.core.errors import CheckFailed, NotApplicable
from agents.core.pipeline import Result
from agents.core.trajectory import CheckEnded, ToolCalled
from agents.tools.radiographs import CHEST_READER, ChestScores, Pictures
from fhir_adapter.timeline import Patient, Study

__all__ = ["RecordedReader"]

_STEP = "chest_scores"
_NO_COMPARISON = "previous study could not be read"


class RecordedReader:
    def __init__(self, then: Result) -> None:
        self.version = then.versions.get(CHEST_READER.name, "none")
        calls = [step for step in then.steps if isinstance(step, ToolCalled) and step.tool == _STEP]
        self._calls = {call.arguments["study"]: call for call in calls}
        # A step has only an error's words. An unsuitable study is passed over, and a failure ends the
        # reading, so only the last can have failed, and how the run ended says whether it did.
        self._ended = next(
            (s for s in then.steps if isinstance(s, CheckEnded) and s.outcome == "failed"), None
        )
        uncompared = any(_NO_COMPARISON in note for finding in then.findings for note in finding.notes)
        self._failed = calls[-1] if calls and (self._ended or uncompared) else None

    def reaches(self, study: Study) -> bool:
        return bool(self._calls)

    def read(self, study: Study, patient: Patient) -> tuple[ChestScores, Pictures]:
        if (call := self._calls.get(study.source)) is None:
            raise CheckFailed("The record holds no reading of this study.")
        if call.error is None:
            return msgspec.convert(call.result, ChestScores), Pictures()
        if call is not self._failed:
            raise NotApplicable(call.error)
        crashed = self._ended and self._ended.reason != call.error
        raise (RuntimeError if crashed else CheckFailed)(call.error)
