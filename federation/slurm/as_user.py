#!/usr/bin/python3 -IS
"""The one program that Moorage may run as a cluster's users. It submits jobs, and reads what they write.

Install it, owned by root, as /usr/local/libexec/moorage-as-user. It reads one JSON request on standard
input and prints one JSON line for each result. It needs only Python 3.6 and its standard library.
Files, folders and accounts are the work of its parts, as_user_*.py, if they are installed beside it.
"""

import base64
import itertools
import json
import os
import pwd
import runpy
import stat
import subprocess
import sys
from typing import Any, Dict, List

FIRST_PERSON_UID = 1000
NOBODY_UID = 65534
MOST_LOG_BYTES = 1 << 20
MOST_FILES_LOOKED_AT = 100000

Json = Dict[str, Any]


def private_folder(path: str) -> None:
    if not os.path.lexists(path):
        os.mkdir(path, 0o700)
    found = os.lstat(path)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid():
        raise PermissionError(0, "It is not a folder of this user's", path)


def private_file(path: str, content: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    with open(descriptor, "wb") as file:
        file.write(content)


def raise_fence(path: str, token: int) -> None:
    """It never falls, even if an earlier attempt's submission arrives late."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as file:
            if int(file.read(20)) >= token:
                return
    except (OSError, TypeError, ValueError):  # such as a named pipe
        pass
    fresh = f"{path}.{token}"
    private_file(fresh, b"%d\n" % token)
    os.replace(fresh, path)


def put_files(folder: str, files: Dict[str, str]) -> None:
    """Each appears whole. Their names are paths under the folder."""
    for name, text in files.items():
        path = folder
        for step in name.split("/"):
            private_folder(path)
            path = os.path.join(path, step)
        private_file(path + ".new", text.encode("utf-8", "surrogateescape"))
        os.replace(path + ".new", path)


def user_environment(request: Json) -> Dict[str, str]:
    user = pwd.getpwuid(os.getuid())
    environment = {
        "HOME": user.pw_dir,
        "USER": user.pw_name,
        "LOGNAME": user.pw_name,
        "SHELL": user.pw_shell,
        "LANG": "C.UTF-8",
        "PATH": request["slurm"]["PATH"],
    }
    if not request["login_environment"]:
        return environment
    try:
        # A profile may print things, so a NUL marks where the environment begins.
        login = ["bash", "--login", "-c", r"printf '\0'; exec env -0"]
        listing = subprocess.check_output(
            login, env=environment, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=5
        )
    except (OSError, subprocess.SubprocessError):
        return environment
    pairs = (os.fsdecode(item).partition("=") for item in listing.split(b"\0")[1:])
    environment.update((name, value) for name, _, value in pairs if name and name not in ("PWD", "_"))
    return environment


def usable_log(pattern: str, directory: str) -> str:
    """The pattern as an absolute path whose folder exists, or nothing. Slurm fails silently without one."""
    path = os.path.join(directory.replace("%", "%%"), pattern)
    folder = os.path.dirname(path)
    if "%" in folder.replace("%%", ""):
        return ""
    folder = folder.replace("%%", "%")
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError:
        return ""
    return path if path == os.devnull or (os.access(folder, os.W_OK) and not os.path.isdir(path)) else ""


def submit(job: Json, environment: Dict[str, str], request: Json) -> Json:
    folder = job["folder"]
    private_folder(folder)
    private_folder(job["state_folder"])
    raise_fence(job["fence_file"], job["token"])
    put_files(folder, job.get("files", {}))
    directory = os.path.join(folder, os.path.expanduser(job["directory"])) if job["directory"] else folder
    os.chdir(directory)

    options: List[str] = ["--parsable", "--ignore-pbs", "--chdir=" + directory]
    logs = {name: job[name] and usable_log(job[name], directory) for name in ("stdout", "stderr")}
    unusable = [job[name] for name in logs if job[name] and not logs[name]]
    if not logs["stdout"]:
        logs["stdout"] = os.path.join(folder.replace("%", "%%"), job["default_log"])
        options.append("--open-mode=append")
    options.append("--output=" + logs["stdout"])
    if logs["stderr"]:
        options.append("--error=" + logs["stderr"])

    # In a file, because any user can read a command line and sbatch obeys SBATCH_ variables.
    variables = os.path.join(folder, ".environment")
    pairs = dict(environment, **job["environment"])
    private_file(variables, "\0".join(map("=".join, pairs.items())).encode("utf-8", "surrogateescape"))
    try:
        argv = ["sbatch", "--export-file=" + variables, *options, *job["options"]]
        process = subprocess.Popen(
            [argument.encode("utf-8", "surrogateescape") for argument in argv],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=request["slurm"],
        )
        try:
            output, errors = process.communicate(job["script"].encode(), request["timeout"])
        except subprocess.TimeoutExpired:
            process.kill()
            return {"timed_out": True}
    finally:
        os.unlink(variables)
    return {
        "status": process.returncode,
        "output": output.decode(errors="replace"),
        "errors": errors.decode(errors="replace"),
        "directory": directory,
        "unusable_logs": unusable,
        **logs,
    }


def submit_all(request: Json) -> None:
    environment = user_environment(request)
    for job in request["jobs"]:
        try:
            result = submit(job, environment, request)
        except OSError as error:
            result = {"os_error": f"{error.filename}: {error.strerror}"}
        print(json.dumps(result), flush=True)
        if result.get("timed_out"):
            return


def read_log(request: Json) -> Json:
    try:
        # Without O_NONBLOCK, a log that is a named pipe would hang us.
        descriptor = os.open(request["path"].encode(), os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return {"offset": 0, "size": 0, "data": ""}
    except OSError as error:
        return {"os_error": error.strerror}
    found = os.fstat(descriptor)
    size = found.st_size if stat.S_ISREG(found.st_mode) else 0
    offset = request["offset"]
    if offset < 0:
        offset = max(0, size + offset)
    elif offset > size:
        offset = 0  # a restart has truncated the file
    data = os.pread(descriptor, min(request["limit"], MOST_LOG_BYTES), offset) if size else b""
    return {"offset": offset, "size": size, "data": base64.b64encode(data).decode()}


def changed_since(mark: str, folder: str) -> bool:
    """By the cluster's own clock, which the mark's time is on too."""
    since = os.stat(mark).st_mtime
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return any(os.lstat(path).st_mtime >= since for path in itertools.islice(paths, MOST_FILES_LOOKED_AT))


def attend(request: Json) -> Json:
    """Give a movable job its orders, and read what it has said."""
    try:
        if request["token"]:
            raise_fence(request["fence_file"], request["token"])
        put_files(request["state_folder"], request["state_files"])
        put_files(request["folder"], request["files"])
        # The status first: a job that says it has paused has written all of its log by then.
        status = read_log({"path": request["status"], "offset": 0, "limit": MOST_LOG_BYTES})
        return {
            "status": status.get("data", ""),
            "sizes": [
                read_log({"path": log, "offset": 0, "limit": 0}).get("size", 0) for log in request["logs"]
            ],
            "changed": bool(request["mark"]) and changed_since(request["mark"], request["state_folder"]),
        }
    except OSError as error:
        return {"os_error": f"{error.filename}: {error.strerror}"}


def part(name: str) -> Any:
    path = os.path.join(os.path.dirname(os.path.realpath(__file__)), f"as_user_{name}.py")
    if not os.path.exists(path):
        sys.exit(f"moorage-as-user: unknown action, without {path}")
    return runpy.run_path(path)["answer"]


def provide(rules_file: str) -> None:
    """All that it does as root. The sudo rule names the file of rules, so that the caller can't choose it."""
    with open(rules_file) as file:
        found = os.fstat(file.fileno())
        if os.getuid() or found.st_uid or found.st_mode & 0o022:
            sys.exit("moorage-as-user: provide takes root, and rules that only root can write")
        rules = json.load(file)
    request = json.loads(sys.stdin.buffer.read().decode())
    if request["action"] not in ("accounts", "folders"):
        sys.exit("moorage-as-user: refusing to do that as root")
    print(json.dumps(part(request["action"])(request, rules)))


def main() -> None:
    if len(sys.argv) == 3 and sys.argv[1] == "provide":
        provide(sys.argv[2])
        return
    uid, through_sudo = os.getuid(), "SUDO_USER" in os.environ
    if through_sudo and (uid < FIRST_PERSON_UID or uid == NOBODY_UID):
        sys.exit("moorage-as-user: refusing to act as root or a system account")
    request = json.loads(sys.stdin.buffer.read().decode())
    # A movable job has an action of its own, so that an older wrapper refuses it and doesn't lose its files.
    if request["action"] in ("submit", "submit-movable"):
        submit_all(request)
    elif request["action"] == "attend":
        print(json.dumps(attend(request)))
    elif request["action"] == "read":
        print(json.dumps(read_log(request)))
    elif request["action"] == "files" or (request["action"] == "folders" and not through_sudo):
        print(json.dumps(part(request["action"])(request)))
    else:
        sys.exit("moorage-as-user: unknown action")


if __name__ == "__main__":
    main()
