"""One copy of the installer's image, which reads differently for each host.

Most BMCs have one virtual drive, so the answers must be on the installer's disc, which is gigabytes long.
The copy holds blank files in their place, and each host's are laid over those as the image is served.
"""

import re
import shutil
import subprocess
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from federation.provisioning.metal import menus
from federation.provisioning.metal.answers import FOLDER, Machine, answer_files, kernel_arguments
from federation.provisioning.metal.settings import Format, InstallError

BLOCK, SLOT = 2048, 16 * 2048
XORRISO_SECONDS = 3600
_PLACE = re.compile(r"^File data lba: *0 , *(\d+) ,.*, '(.*)'$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Disc:
    path: Path
    overlay: Mapping[int, bytes] = field(repr=False)  # by offset

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    def read(self, start: int, length: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(start)
            data = bytearray(file.read(length))
        for offset, content in self.overlay.items():
            first, end = max(start, offset), min(start + len(data), offset + len(content))
            if first < end:
                data[first - start : end - start] = content[first - offset : end - offset]
        return bytes(data)


def _xorriso(*words: str | Path) -> str:
    if not shutil.which("xorriso"):
        raise InstallError("Installing needs xorriso. Install the package of that name on this host.")
    command = [
        "xorriso",
        "-no_rc",
        "-report_about",
        "SORRY",
        "-return_with",
        "FAILURE",
        "32",
        *map(str, words),
    ]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=XORRISO_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise InstallError("xorriso took over an hour to copy the image. Put it on a local disk.") from None
    if done.returncode:
        said = [line for line in done.stderr.splitlines() if re.search("FAILURE|FATAL|SORRY", line)]
        raise InstallError(f"The image can't be prepared. {' '.join(said[:2]) or done.stderr[-300:]}")
    return done.stdout


def _places(image: Path) -> dict[str, int]:
    listing = _xorriso("-indev", f"stdio:{image}", "-find", "/", "-type", "f", "-exec", "report_lba")
    return {path: int(block) * BLOCK for block, path in _PLACE.findall(listing)}


class Installer:
    """A distribution's image, or with none, the seed disc of cloud-init."""

    def __init__(self, image: Path | None, kind: Format | None, scratch: Path) -> None:
        self._image, self._scratch = image and image.resolve(), scratch
        self._entries: dict[str, menus.Entry] = {}
        self._isolinux = False
        self._places: dict[str, int] = {}
        if self._image and kind == Format.CLOUD_INIT:
            raise InstallError("cloud-init sets up a system that is on the disk already. Leave out --image.")
        if not self._image and kind != Format.CLOUD_INIT:
            raise InstallError(
                "Give --image, with the installer's ISO of Ubuntu Server, Debian, RHEL or Rocky."
            )
        self.format = self._examine(self._image, kind) if self._image else Format.CLOUD_INIT

    def _examine(self, image: Path, kind: Format | None) -> Format:
        present = _places(image)
        for number, path in enumerate(path for path in menus.GRUBS if path in present):
            copy = self._scratch / f"menu{number}"
            _xorriso("-osirrox", "on", "-indev", f"stdio:{image}", "-extract", path, copy)
            if entry := menus.first_entry(copy.read_text(errors="replace")):
                self._entries[path] = entry
        self._isolinux = menus.ISOLINUX in present
        found = next((entry.format for entry in self._entries.values()), None)
        if not self._entries or not (chosen := found or kind):
            wanted = "Ubuntu Server, Debian, RHEL or Rocky"
            raise InstallError(f"{image.name} has no boot menu that is known here. Give the ISO of {wanted}.")
        if kind and chosen != kind:
            raise InstallError(
                f"The installer on {image.name} reads {chosen}, not {kind}. Leave out --format."
            )
        return chosen

    def files(self, machine: Machine) -> dict[str, bytes]:
        """By their paths on the disc."""
        folder = f"/{FOLDER}" if self._image else ""
        texts = {f"{folder}/{name}": text for name, text in answer_files(machine, self.format).items()}
        for path, entry in self._entries.items():
            texts[path] = entry.grub(kernel_arguments(machine, self.format))
            if self._isolinux:
                texts.setdefault(menus.ISOLINUX, entry.isolinux(kernel_arguments(machine, self.format)))
        files = {path: text.encode() for path, text in texts.items()}
        if max(map(len, files.values())) > SLOT:
            raise InstallError(f"The answers of {machine.host.name} are too long. Authorize fewer keys.")
        return files

    def copy(self, paths: Collection[str]) -> None:
        """With room for these files. Every format takes the blank lines that are left over."""
        out = self._scratch / "image.iso"
        words: list[str | Path] = ["-indev", f"stdio:{self._image}"] if self._image else []
        words += ["-outdev", f"stdio:{out}", "-joliet", "on", "-overwrite", "nondir"]
        for number, path in enumerate(sorted(paths)):
            (blank := self._scratch / f"blank{number}").write_bytes(b"\n" * SLOT)
            blank.chmod(0o644)
            words += ["-map", blank, path]
        _xorriso(*words, *(("-boot_image", "any", "replay") if self._image else ("-volid", "CIDATA")))
        self._places = _places(out)

    def disc(self, files: Mapping[str, bytes]) -> Disc:
        return Disc(self._scratch / "image.iso", {self._places[path]: data for path, data in files.items()})
