"""The base of `tenants.errors`, apart from it so that readers of files need no Django."""


class Refused(Exception):
    """The request is wrong, or can't be granted."""

    code = "refused"
    status = 400

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(message)
        self.field = field  # the one at fault, if there is one
