"""Where a workload's own files are on a cluster."""

import posixpath
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Folders:
    work_root: str
    workload: str
    state_root: str  # without one, the state folder is inside the workload's own
    attempt: int

    @property
    def own(self) -> str:
        return posixpath.join(self.work_root, self.workload)

    @property
    def state(self) -> str:
        return posixpath.join(self.state_root, self.workload) if self.state_root else f"{self.own}/state"

    @property
    def fence(self) -> str:
        return f"{self.state}/.moorage-fence"

    @property
    def control_name(self) -> str:
        """Within its own folder: where a movable attempt finds its orders, and says how it stands."""
        return f".moorage/{self.attempt}"

    @property
    def control(self) -> str:
        return f"{self.own}/{self.control_name}"
