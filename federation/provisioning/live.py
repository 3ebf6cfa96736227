"""What a node needs for live moves, whether a deployment installs it or the site does."""

import secrets
from pathlib import Path

HELPER, KEY = "/usr/local/sbin/moorage-live", "/etc/moorage/live.key"
# By vendor, with their places. Few distributions package these, so the site may supply them.
GPU_PARTS = {
    "nvidia": {"cuda-checkpoint": "/usr/local/bin", "cuda_plugin.so": "/usr/lib/criu"},
    "amd": {"amdgpu_plugin.so": "/usr/lib/criu"},
}
# A session would take it out of its job's cgroup, and its standard input must stay the caller's socket.
SUDO_RULE = (
    f"Defaults!{HELPER} !pam_session, !use_pty, !requiretty, !log_input, !log_output\n"
    f"%moorage-users ALL=(root) NOPASSWD: {HELPER} run, {HELPER} probe\n"
)


def new_key() -> bytes:
    return secrets.token_hex(32).encode()


def gpu_parts(folder: Path) -> list[dict[str, str]]:
    """Those that the site has put in `live`, in the deployment's folder."""
    return [
        {"vendor": vendor, "source": str(source), "folder": place}
        for vendor, parts in GPU_PARTS.items()
        for name, place in parts.items()
        if (source := folder / "live" / name).is_file()
    ]
