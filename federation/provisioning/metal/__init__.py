"""Installing the operating system on bare machines, through their BMCs' virtual media."""

from federation.provisioning.metal.installing import install, with_seeded_keys, write_answers
from federation.provisioning.metal.settings import Format, InstallError, Settings

__all__ = ["Format", "InstallError", "Settings", "install", "with_seeded_keys", "write_answers"]
