class KubernetesError(Exception):
    """The API server did not do what was asked."""


class Unreachable(KubernetesError):
    """No usable answer came. A change may or may not have happened."""


class Rejected(KubernetesError):
    """It answered, and said no."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Stale(Rejected):
    """The object has changed since it was read, or is already there."""
