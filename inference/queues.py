"""The names of this app's tasks."""

from scheduling import queues

ATTEND = "inference.attend"
INSPECT = "inference.inspect"
READ_POD_OUTPUT = "inference.read_pod_output"
SCALE = "inference.scale"
TICK = "inference.tick"


def wake_autoscaler() -> None:
    queues.wake(SCALE, queues.CONTROL)


def wake_site(cluster: str) -> None:
    queues.wake(ATTEND, queues.site(cluster), cluster)
