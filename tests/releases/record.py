"""Keeps a release's fixtures. It is no test, but borrows their database: pytest tests/releases/record.py"""

import json
import lzma
import shutil
import tarfile
from importlib.metadata import version
from importlib.resources import files

from portal.safekeeping.archive import create_backup
from tests.support.releases import RELEASES, commands
from tests.support.scene import Scene, api_schema


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def test_record(committed, world, tmp_path):
    release = RELEASES / version("moorage")
    release.mkdir()  # an earlier recording is a promise, and is never written over
    Scene(world)
    create_backup(tmp_path / "backup")
    with tarfile.open(release / "backup.tar.xz", "w:xz") as archive:
        archive.add(tmp_path / "backup", "backup", filter=anonymous)
    (release / "openapi.json.xz").write_bytes(lzma.compress(json.dumps(api_schema(), default=str).encode()))
    (release / "commands.json").write_text(json.dumps(dict(commands()), indent=0) + "\n")
    shutil.copy(files("portal.sandbox") / "demo.yaml", release / "site.yaml")
