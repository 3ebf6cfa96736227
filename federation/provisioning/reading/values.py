"""One value each. A reader raises ValueError with what the value must be.

They end up in slurm.conf, in answer files and on command lines, so each is held to a plain form here.
"""

import ipaddress
import re
from collections.abc import Callable, Collection
from decimal import Decimal

from federation.hardware.access import Address, parse_fingerprint
from federation.hardware.bmc import Declined
from federation.provisioning.inventory import Role

LABEL = r"[A-Za-z0-9](?:[\w-]{0,61}[A-Za-z0-9])?"
MEGABYTES = {"m": 1, "g": 2**10, "t": 2**20}
ROLES = {role.value: role for role in Role} | {"head": Role.CONTROLLER, "worker": Role.COMPUTE}


def matching(pattern: str, wanted: str, *, lower: bool = False) -> Callable[[str], str]:
    def read(text: str) -> str:
        text = text.lower() if lower else text
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(wanted)
        return text

    return read


def one_of(words: Collection[str]) -> Callable[[str], str]:
    return matching("|".join(words), " or ".join(words), lower=True)


slug = matching(
    r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?",
    "up to 40 letters, digits and inner hyphens, such as hq",
    lower=True,
)
# ALL and DEFAULT mean other things to Slurm.
host_name = matching(
    rf"(?![\d.]+$|(?i:all|default)(\.|$)){LABEL}(\.{LABEL})*",
    "a host's name, such as gpu01, or a range: gpu[01-08]",
)
account = matching(r"[a-z_][a-z0-9_.-]{0,31}", "a Unix account's name, such as alice")
path = matching(
    r"(/(?!\.\.?(/|$))[\w.+-]+)+", "a whole path with no spaces and no / at its end, such as /shared"
)
interface = matching(r"\w[\w.-]{0,14}", "an interface's name, such as ib0")
disk = matching(r"/dev(/\w[\w.:+-]*)+", "a device, such as /dev/nvme0n1 or one in /dev/disk/by-path")
gpu_files = matching(r"/dev/[\w/,\[\]-]+", "devices, such as /dev/nvidia[0-3]")
cloud_id = matching(r"[\w/][\w./:@-]*", "its provider's name for it, such as i-0abc123")


def _word(text: str, joiner: str, wanted: str) -> str:
    return matching(r"[a-z0-9][\w.-]{0,63}", wanted)(text.lower().replace(" ", joiner))


def switch(text: str) -> str:
    return _word(text, "-", "a switch's name, such as leaf1")


def gpu_model(text: str) -> str:
    return _word(text, "_", "one model's name, such as h100")


def address(text: str) -> str:
    wanted = "an IP address or a host's name"
    if not re.fullmatch(r"[\d.]+|[0-9A-Fa-f.:]*:[0-9A-Fa-f.:]*", text):
        return matching(rf"{LABEL}(\.{LABEL})*", wanted)(text)
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        raise ValueError(wanted) from None


def fabric_address(text: str) -> str:
    try:
        return str(ipaddress.ip_interface(matching(r"[\w.:]+/[\d.]+", "")(text)))
    except ValueError:
        raise ValueError("an address with its prefix's length, such as 10.1.0.5/16") from None


def mac(text: str) -> str:
    digits = matching(r"[0-9a-f]{12}", "a MAC address, such as 3c:ec:ef:00:00:01", lower=True)
    return ":".join(re.findall("..", digits(re.sub(r"[:. -]", "", text))))


def host_key(text: str) -> str:
    key = matching(r"(ssh|ecdsa)-[\w@.-]+ [A-Za-z0-9+/]{40,}=*", "the line of a .pub file")
    return key(" ".join(text.split()[:2]))


def bmc(text: str) -> str:
    url = text if "://" in text else f"https://{text}"
    try:
        Address.parse(url)
    except Declined:
        raise ValueError("its BMC's address with no login, such as https://10.2.0.5") from None
    return url


def fingerprint(text: str) -> str:
    try:
        return parse_fingerprint(text)
    except Declined:
        raise ValueError("a certificate's SHA-256, which is 64 hexadecimal digits") from None


def flag(text: str) -> bool:
    if text.lower() not in ("true", "yes", "y", "x", "1", "false", "no", "n", "0"):
        raise ValueError("yes or no")
    return text.lower() in ("true", "yes", "y", "x", "1")


def roles(text: str) -> frozenset[Role]:
    words = re.findall(r"[^\s,;+/|]+", text.lower())
    if not words or not set(words) <= set(ROLES):
        raise ValueError(f"any of {', '.join(Role)}")
    return frozenset(ROLES[word] for word in words)


def _in_full(text: str) -> str:
    """A narrow column is saved as it is shown: 1.28E+02 is 128, but 1.02E+06 has lost its last digits."""
    if not (found := re.fullmatch(r"\d(?:[.,](\d+))?[eE]\+?(\d\d?)", text, re.ASCII)):
        return text
    if len(found[1] or "") < int(found[2]):
        raise ValueError("written out in full. Widen its column, and save the file again")
    return f"{Decimal(text.replace(',', '.')).normalize():f}"


def whole(least: int, most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not (found := re.fullmatch(r"(\d{1,10})([.,]0+)?", _in_full(text), re.ASCII)):
            raise ValueError("a whole number with no separators")
        if not least <= int(found[1]) <= most:
            raise ValueError(f"from {least} to {most}")
        return int(found[1])

    return read


def memory(unit: str) -> Callable[[str], int]:
    """In MiB, which is what makers and Slurm mean by MB. `unit` is that of a bare number, if it has one."""

    def read(text: str) -> int:
        wanted = "a size, such as 512000 MB or 500 GB"
        found = re.fullmatch(
            r"(\d[\d.,' ]{0,20}?) ?(?:([mgt])(?:i?b)?)?", _in_full(text).lower().replace("\u2019", "'")
        )
        if not found or not (scale := MEGABYTES.get(found[2] or unit)):
            raise ValueError(wanted)
        # No node has under 1,000 MB, so 512.000 and 512,000 MB are both thousands. Of GB, 1.500 is unclear.
        grouped = re.fullmatch(r"(\d{1,3}([.,' ])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,]0+)?", found[1])
        if grouped and (scale == 1 or grouped[2] in "' "):
            amount = Decimal(re.sub(r"\D", "", grouped[1]))
        elif re.fullmatch(r"\d+([.,]\d\d?)?", found[1]):
            amount = Decimal(found[1].replace(",", "."))
        else:
            raise ValueError(f"{wanted}, with no separator of thousands")
        if not 64 <= amount * scale <= 2**27:
            raise ValueError("from 64 MB to 128 TB")
        return int(amount * scale)

    return read
