"""A backup is a folder: pg_dump's archive, and a manifest of what the same snapshot held."""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psycopg
from django.apps import apps
from django.db import connection, transaction
from psycopg import sql

from portal.sandbox.programs import search_path
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, Refused, Unavailable
from tenants.sealing import current_key_id

DUMP, MANIFEST = "database.dump", "manifest.json"
FORMAT = 1
# Every table's rows are counted. Those of these are also summed, so that one changed digit shows.
SUMMED = ("tenants_usagerow", "tenants_auditentry", "billing_invoice", "billing_line", "billing_invoicepdf")
SUM = "coalesce(sum(('x' || left(encode(sha256(convert_to(t::text, 'UTF8')), 'hex'), 15))::bit(60)::int8), 0)"
Session = psycopg.Connection[tuple[Any, ...]]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format: int
    release: str
    taken_at: str
    key_id: str
    sha256: str
    migrations: list[str]
    rows: dict[str, int]
    sums: dict[str, str]


def _parameters() -> dict[str, str]:
    """Of Django's own connection, those that libpq takes."""
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    return {name: str(value) for name, value in connection.get_connection_params().items() if name in known}


@contextmanager
def session() -> Iterator[Session]:
    """One snapshot, outside the pool, in which a row reads the same on every server."""
    try:
        with psycopg.connect(psycopg.conninfo.make_conninfo("", **_parameters())) as opened:
            opened.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            opened.execute("SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET bytea_output = 'hex'")
            opened.execute("SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0")
            yield opened
    except psycopg.OperationalError as error:
        raise Unavailable(f"PostgreSQL did not answer: {error}. Check MOORAGE_DATABASE_URL.") from None


def _run(program: str, *arguments: str) -> None:
    if (path := shutil.which(program, path=search_path())) is None:
        raise Refused(
            f"{program} is not installed. Install postgresql-client, as new as the server or newer."
        )
    parameters = _parameters()
    # Everyone on the machine can read a command line.
    environment = os.environ | (
        {"PGPASSWORD": parameters.pop("password")} if "password" in parameters else {}
    )
    where = f"--dbname={psycopg.conninfo.make_conninfo('', **parameters)}"
    command = [path, where, "--no-password", "--no-owner", "--no-privileges", *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Refused(f"{program} failed: {done.stderr.strip()[-1000:]}")


def tables(database: Session) -> list[str]:
    found = database.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema() ORDER BY 1")
    return [name for (name,) in found]


def _contents(database: Session, names: list[str]) -> tuple[dict[str, int], dict[str, str]]:
    rows, sums = {}, {}
    for name in names:
        total = sql.SQL(SUM if name in SUMMED else "0")
        query = sql.SQL("SELECT count(*), {} FROM {} t").format(total, sql.Identifier(name))
        ((rows[name], sums[name]),) = database.execute(query)
    return rows, {name: str(total) for name, total in sums.items() if name in SUMMED}


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _write(folder: Path) -> Manifest:
    with session() as database:
        present = tables(database)
        if "tenants_usagerow" not in present:
            raise Refused("This database has no ledger, so it isn't Moorage's. Check MOORAGE_DATABASE_URL.")
        ((snapshot, now),) = database.execute("SELECT pg_export_snapshot(), now()")
        _run("pg_dump", "--format=custom", f"--snapshot={snapshot}", f"--file={folder / DUMP}")
        ours = {model._meta.db_table for model in apps.get_models(include_auto_created=True)}
        rows, sums = _contents(database, [name for name in present if name in ours])
        applied = database.execute("SELECT app || '.' || name FROM django_migrations ORDER BY 1").fetchall()
    manifest = Manifest(
        format=FORMAT,
        release=version("moorage"),
        taken_at=now.isoformat(),
        key_id=current_key_id(),
        sha256=_sha256(folder / DUMP),
        migrations=[name for (name,) in applied],
        rows=rows,
        sums=sums,
    )
    (folder / MANIFEST).write_text(json.dumps(asdict(manifest), indent=1))
    return manifest


def create_backup(folder: Path) -> Manifest:
    """Nothing need stop meanwhile. The folder appears whole, or not at all."""
    if folder.exists():
        raise Conflict(f"{folder} exists already. Name a new folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(tempfile.mkdtemp(prefix=f".{folder.name}.", suffix=".partial", dir=folder.parent))
    try:
        manifest = _write(partial)
        for file in partial.iterdir():
            file.chmod(0o600)
            _sync(file)
        _sync(partial)
        partial.rename(folder)
        _sync(folder.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return manifest


@transaction.atomic
def record_backup(actor: Actor, folder: Path) -> None:
    """For the audit log, and the metric of the last backup's age."""
    with connection.cursor() as cursor:
        # Without its synchronous standby a commit waits for ever, just when a backup is most wanted.
        cursor.execute("SET LOCAL synchronous_commit = local")
    audit.record(actor, "backup.create", folder.absolute(), None)


def verify_backup(folder: Path) -> Manifest:
    try:
        written = json.loads((folder / MANIFEST).read_text())
        if written["format"] > FORMAT:
            raise Refused(f"{folder} was made by a newer release, {written['release']}. Install that one.")
        manifest, found = Manifest(**written), _sha256(folder / DUMP)
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError, KeyError):
        raise Refused(f"{folder} is not a backup: one has a {MANIFEST} and a {DUMP}.") from None
    if found != manifest.sha256:
        raise Refused(f"{folder / DUMP} has changed or been cut short since it was made. Use another copy.")
    return manifest


def _differing(wanted: Mapping[str, object], found: Mapping[str, object]) -> set[str]:
    return {name for name in wanted if wanted[name] != found.get(name)}


def load_backup(folder: Path, manifest: Manifest) -> None:
    """In one transaction, and only into an empty database, so that it can overwrite nothing."""
    with session() as database:
        if present := tables(database):
            raise Conflict(
                f"The database {database.info.dbname} has {len(present)} tables, and a restore overwrites "
                "nothing. Create an empty one, and name it in MOORAGE_DATABASE_URL."
            )
    _run(
        "pg_restore",
        "--single-transaction",
        "--exit-on-error",
        "--no-comments",
        str((folder / DUMP).resolve()),
    )
    with session() as database:
        rows, sums = _contents(database, [name for name in tables(database) if name in manifest.rows])
        if wrong := _differing(manifest.rows, rows) | _differing(manifest.sums, sums):
            raise Refused(
                f"What was restored differs from the manifest in {', '.join(sorted(wrong))}. "
                "Drop this database, and use another backup."
            )
        database.execute("ANALYZE")
