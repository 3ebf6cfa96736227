"""The whole playbook on hosts that don't exist, to see what it would do on systems that can't run here.

Ansible itself works out every condition, loop and template. Each module is replaced by one that records its
arguments and gives a plausible answer, so this proves nothing about what the modules would then do.
"""

import json
import os
import re
import shutil
import subprocess
from collections import defaultdict
from dataclasses import dataclass

from federation.provisioning import keys, running, variables

KEPT = "assert|debug|group_by|import_tasks|include_role|include_tasks|set_fact"
MODULE = re.compile(rf"^(\s+)ansible\.builtin\.(?!(?:{KEPT}):)(\w+):(.*)$", re.MULTILINE)
RECORDER = """
import json
from ansible.plugins.action import ActionBase

class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp=None, task_vars=None):
        module, args = self._task.action.removeprefix("record_"), dict(self._task.args)
        host, words, said = task_vars["inventory_hostname"], args.get("argv", []), ""
        pretend = task_vars["pretend"]
        if "survey" in self._task.get_path().split("/") and module == "raw":
            said = "".join(f"moorage:{name}={value}\\r\\n" for name, value in pretend.items())
        elif words[:1] in (["rpm"], ["dpkg-query"]):
            said = pretend["release"]
        elif "for p; do" in str(words):
            said = "\\n".join(words[4:])
        elif "nvidia-smi -L" in str(words):
            said = pretend["gpus"].replace("|", "\\n")
        with open(task_vars["record"], "a") as file:
            file.write(json.dumps([host, module, args]) + "\\n")
        return {"changed": False, "rc": 0, "stdout": said, "stdout_lines": said.splitlines(), "stderr": ""}
"""
BARE = {
    "kernel": "6.1.0",
    "machine": "x86_64",
    "name": "localhost",
    "uid": "0",
    "cluster": "",
    "python": "",
    "cloud_init": "no",
    "release": "22.05.8",
    "gpus": "GPU 0|GPU 1|CUDA Version: 12",
} | dict.fromkeys(("container", "slurm", "firewalld", "ufw", "nvidia", "fabric_manager", "computed"), "no")


@dataclass
class Recorded:
    calls: list  # each a module and its arguments
    objection: str = ""

    def of(self, module):
        return [args for name, args in self.calls if name == module]

    @property
    def files(self):
        written = {args["dest"]: args.get("content", args.get("src")) for args in self.of("copy")}
        return written | {args["path"]: args["block"] for args in self.of("blockinfile")}

    @property
    def commands(self):
        return [args["argv"] for args in self.of("command") if "argv" in args]

    @property
    def scripts(self):
        return [argv[2] for argv in self.commands if argv[0] == "sh"] + [a["cmd"] for a in self.of("raw")]

    @property
    def packages(self):
        by_dnf = [word for argv in self.commands if argv[0] == "dnf" for word in argv[3:] if word[0] != "-"]
        return {*by_dnf, *(name for args in self.of("apt") for name in args["name"])}

    @property
    def services(self):
        return [args["name"] for args in self.of("service")]


def record(folder, clusters):
    """`clusters` holds inventories, each with its choices and, by name, what its hosts say that they are."""
    project = shutil.copytree(running.PROJECT, folder / "project", ignore=shutil.ignore_patterns(".*"))
    (project / "action_plugins").mkdir()

    def replace(found):
        indent, module, rest = found.groups()
        (project / f"action_plugins/record_{module}.py").write_text(RECORDER)
        return f"{indent}record_{module}:" + (f"\n{indent.lstrip(os.linesep)}  cmd:{rest}" if rest else "")

    for path in project.glob("roles/*/tasks/*.yml"):
        text = re.sub(
            r"(?s)(raw: >-\n)(.*?)(?=\n  \S)", lambda m: m[1] + re.sub("(?m)^", "  ", m[2]), path.read_text()
        )
        path.write_text(MODULE.sub(replace, text))
    keys.make_secrets(folder)
    keys.prepare_live_moves(folder)
    members = {}
    for inventory, choices, systems in clusters:
        groups = variables.groups(
            inventory,
            choices=choices,
            folder=folder,
            serving_user="moorage-serving",
            pins=dict.fromkeys(systems, "ssh-ed25519 AAAA"),
            addresses={host.name: host.address for host in inventory.hosts},
        )["all"]
        for name, own in groups["children"]["members"]["hosts"].items():
            local = {"ansible_connection": "local", "record": str(folder / "record")}
            members[name] = groups["vars"] | own | local | {"pretend": BARE | systems[name]}
    leaving = members[name] | {"pretend": BARE}
    hosts = {"members": {"hosts": members}, "removed": {"hosts": {"former": leaving}}}
    (folder / "hosts.yaml").write_text(variables.dump(json.loads(json.dumps(hosts))))
    done = subprocess.run(
        ["ansible-playbook", "-i", folder / "hosts.yaml", project / "site.yml"],
        env=running.environment(folder),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert "PLAY RECAP" in done.stdout, done.stdout[-3000:] + done.stderr[-3000:]
    recorded = defaultdict(lambda: Recorded([]))
    for host, module, args in map(json.loads, (folder / "record").read_text().splitlines()):
        recorded[host].calls.append((module, args))
    for host, objection in re.findall(r"(?m)^(?:fatal|failed): \[([\w-]+)\](.*)", done.stdout):
        recorded[host].objection = objection
    return dict(recorded)
