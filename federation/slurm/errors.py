class SlurmError(Exception):
    """A cluster did not do what was asked."""


class Unreachable(SlurmError):
    """No usable answer came. A change may or may not have happened."""


class Unreadable(Unreachable):
    """The answer was empty, cut short, an error report, or in a form that we don't know."""


class Rejected(SlurmError):
    """The cluster answered, and said no."""


class NotReady(Rejected):
    """A job was turned away for want of an account, a QOS or a Unix user that may be on its way."""
