"""What the client and the embedded lab raise."""


class LabError(Exception):
    """The lab refused a request, or could not be reached, in which case `status` is None."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
