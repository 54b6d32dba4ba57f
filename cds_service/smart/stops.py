"""The plain pages on which a launch stops. Each says what to do, and reveals nothing."""

_AGAIN = "Open Chartside again from the patient's chart."
_TELL = "If it happens again, tell your EHR's support team: Chartside's log has the cause."


class Stop(Exception):
    """`cause` is for the log, and holds no patient data and no token."""

    def __init__(self, status: int, title: str, advice: str, cause: str = "") -> None:
        super().__init__(cause or title)
        self.status, self.title, self.advice, self.cause = status, title, advice, cause


def unknown_ehr(cause: str) -> Stop:
    advice = f"Open Chartside from a patient's chart in your hospital's EHR. {_TELL}"
    return Stop(403, "Chartside is not set up for this EHR", advice, cause)


def ehr_failed(cause: str) -> Stop:
    return Stop(502, "The EHR could not sign you in", f"{_AGAIN} {_TELL}", cause)


def not_verified(cause: str) -> Stop:
    return Stop(403, "Your sign-in could not be verified", f"{_AGAIN} {_TELL}", cause)


def denied(cause: str) -> Stop:
    advice = f"{_AGAIN} If the EHR asks whether to allow it, choose to allow. {_TELL}"
    return Stop(403, "The EHR did not allow access", advice, cause)


def no_clinician(cause: str) -> Stop:
    advice = (
        "If you are a patient or a relative, please ask your care team. Otherwise sign in as a clinician."
    )
    return Stop(403, "Chartside is for clinicians", advice, cause)


def no_patient() -> Stop:
    advice = "Open a patient's chart, then open Chartside from there."
    return Stop(400, "No patient was chosen", advice, "the token response names no patient")


def spent(cause: str) -> Stop:
    advice = f"{_AGAIN} If that fails inside the EHR's panel, allow Chartside's cookies, or use a new window."
    return Stop(400, "This sign-in has expired or was already used", advice, cause)


def ended() -> Stop:
    return Stop(401, "This session has ended", _AGAIN)


def forged() -> Stop:
    advice = "Nothing was saved. Go back, reload the page and try again."
    return Stop(403, "This form could not be accepted", advice, "a form had a wrong CSRF token")


def not_found() -> Stop:
    """The same for what never was, what was erased, and what is another patient's."""
    return Stop(404, "This page is not available", f"It may be for another patient or an old link. {_AGAIN}")


def damaged(what: str) -> Stop:
    advice = "Nothing here means that the chart is clear. Review it again, and tell your EHR's support team."
    return Stop(500, "This record cannot be read", advice, f"{what} is damaged, or of a later format")


def unavailable(cause: str = "") -> Stop:
    advice = f"Nothing here means that the chart is clear. Try again in a minute. {_TELL}"
    return Stop(503, "Chartside could not show this page", advice, cause)
