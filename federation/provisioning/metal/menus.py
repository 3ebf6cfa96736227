"""An installer's boot menus, cut down to one entry that starts at once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from federation.provisioning.metal.settings import Format

GRUBS = ("/boot/grub/grub.cfg", "/EFI/BOOT/grub.cfg", "/boot/grub2/grub.cfg")
ISOLINUX = "/isolinux/isolinux.cfg"
SIGNS = {"/casper/": Format.AUTOINSTALL, "/images/pxeboot/": Format.KICKSTART, "/install.": Format.PRESEED}
_ENTRY = re.compile(r"^[ \t]*linux(efi|)[ \t]+(/\S+)(.*)\n\s*initrd\1[ \t]+(/\S+)", re.MULTILINE)
_SET_UP = re.compile(r"^(?:insmod (?:part_|ext2|gzio|chain)\w*|search .*)$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Entry:
    set_up: tuple[str, ...]  # lines that find the disc
    efi: str  # the ending of its commands, in RHEL's GRUB
    kernel: str
    arguments: tuple[str, ...]  # as the menu spells them
    initrd: str

    @property
    def format(self) -> Format | None:
        return next((kind for sign, kind in SIGNS.items() if self.kernel.startswith(sign)), None)

    def _with(self, more: Sequence[str]) -> str:
        """What follows `---` is kept for the installed system, so ours go first."""
        return " ".join([*more, *self.arguments])

    def grub(self, more: Sequence[str]) -> str:
        arguments = self._with([word.replace(";", r"\;") for word in more])
        boot = f"  linux{self.efi} {self.kernel} {arguments}\n  initrd{self.efi} {self.initrd}\n"
        return "\n".join(
            [*self.set_up, "set default=0", "set timeout=0", f"menuentry Moorage {{\n{boot}}}\n"]
        )

    def isolinux(self, more: Sequence[str]) -> str:
        boot = f"  kernel {self.kernel}\n  append initrd={self.initrd} {self._with(more)}\n"
        return f"default moorage\nprompt 0\nlabel moorage\n{boot}"


def first_entry(menu: str) -> Entry | None:
    """The first that isn't graphical. RHEL's check of the disc would fail on a changed one."""
    for efi, kernel, words, initrd in _ENTRY.findall(menu):
        if "/gtk/" not in initrd:
            kept = tuple(word for word in words.split() if word != "rd.live.check")
            return Entry(tuple(_SET_UP.findall(menu)), efi, kernel, kept, initrd)
    return None
