"""What a node needs for live moves, whether a deployment installs it or the site does."""

import secrets
from pathlib import Path

HELPER, KEY = "/usr/local/sbin/moorage-live", "/etc/moorage/live.key"
HELPER_SOURCE = Path(__file__).parents[2] / "moorage_live/privileged.py"
# A session would take it out of its job's cgroup, and its standard input must stay the caller's socket.
SUDO_RULE = (
    f"Defaults!{HELPER} !pam_session, !use_pty, !requiretty, !log_input, !log_output\n"
    f"%moorage-users ALL=(root) NOPASSWD: {HELPER} run, {HELPER} probe\n"
)


def new_key() -> bytes:
    return secrets.token_hex(32).encode()
