"""A request that cannot be answered, and why."""


class Refusal(Exception):
    """It becomes an OperationOutcome. The message names the cause and holds no patient data."""

    def __init__(self, status: int, code: str, message: str, logged: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        """A FHIR issue type, such as "required"."""
        self.message = message
        self.logged = logged
        """Why, for the log. The message is not logged, since it may repeat what the caller sent."""
