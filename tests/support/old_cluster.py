"""A cluster that a site ran before Moorage: real Slurm with accounts, QOS, jobs and ways of its own."""

import re
import subprocess
from contextlib import contextmanager

from tests.support import stack
from tests.support.waiting import until

NAME = "old_hpc"
NODES = [("old-1", "h100", 8), ("old-2", "h100", 8)]
# As the site has them. None is a line that its slurm.conf lacks.
SETTINGS = {
    "AccountingStorageEnforce": "associations",
    "AccountingStoreFlags": "job_script",
    "EnforcePartLimits": None,
    "PreemptType": None,
    "PreemptMode": None,
    "PriorityFlags": "NO_FAIR_TREE",
    "PriorityWeightQOS": None,
    "SlurmctldParameters": None,
    "PreemptParameters": None,
}
ACCOUNTING = """
add qos long Priority=5 MaxWall=7-0
add account Physics_Dept Description=physics|astronomy GrpTRES=gres/gpu=12,cpu=100 Fairshare=40
add account optics parent=physics_dept GrpTRES=gres/gpu=4 QOS=normal,long
add account theory parent=physics_dept
add account strings.2024 parent=theory
add account chem
add user ada account=optics,strings.2024 DefaultAccount=optics
add user bo account=chem MaxJobs=3
add user gone account=chem
add user {user} account=optics,chem
add coordinator account=physics_dept names=ada
"""
# Tests make no Unix accounts, so the cluster's getent has these as well.
GETENT = """#!/bin/sh
case " $* " in *" ada "*) echo 'ada:x:5001:5001:Ada Quill,,,,ada@physics.example:/home/ada:/bin/sh' ;; esac
case " $* " in *" bo "*) echo 'bo:x:5002:5002::/home/bo:/bin/sh' ;; esac
case " $* " in *" cy "*) echo 'cy:x:5003:5003::/home/cy:/bin/sh' ;; esac
exec /usr/bin/getent "$@"
"""
VIEWS = (
    "association format=Cluster,Account,User,Partition,ParentName,Share,QOS,DefaultQOS,GrpTRES,MaxJobs",
    "account withcoord",
    "user withcoord",
    "qos",
    "wckey",
)


class OldCluster:
    def __init__(self, daemons):
        self.daemons, self.folder = daemons, daemons.conf.folder
        self.partitions_file = self.folder / "moorage/partitions.conf"
        self.path = f"{self.folder / 'programs'}:{daemons.env['PATH']}"
        (self.folder / "programs").mkdir()
        (self.folder / "programs/getent").write_text(GETENT)
        (self.folder / "programs/getent").chmod(0o755)
        text = re.sub(r"(?m)^Include .*\n", "", daemons.slurm_conf.read_text())
        daemons.slurm_conf.write_text(text + "PartitionName=batch Nodes=old-1 Default=YES State=UP\n")
        self.configure(*(f"{name}={value or ''}" for name, value in SETTINGS.items()))
        for line in ACCOUNTING.format(user=daemons.access["shared_user"]).strip().splitlines():
            self.run("sacctmgr", "--immediate", *line.split())

    def run(self, *command):
        options = {"env": self.daemons.env, "cwd": self.daemons.conf.work_root, "timeout": 60}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr + done.stdout
        return done.stdout.strip()

    def configure(self, *lines):
        """Each replaces the line of its setting, and the controller restarts."""
        text = self.daemons.slurm_conf.read_text()
        for line in lines:
            name, equals, value = line.partition("=")
            text = re.sub(rf"(?m)^{name}=.*\n", "", text) + f"{line}\n" * bool(value or not equals)
        self.daemons.controller.stop()
        self.daemons.slurm_conf.write_text(text)
        self.daemons.controller.start()

    def sbatch(self, account, *options, command="sleep 900"):
        return self.run("sbatch", "--parsable", "-A", account, *options, "--wrap", command)

    def finish(self, account, gpus):
        job = self.sbatch(account, f"--gres=gpu:{gpus}", command="sleep 2")
        state = ("sacct", "--noheader", "--allocations", "--parsable2", "--format=State", f"--jobs={job}")
        until(lambda: self.run(*state) == "COMPLETED", f"job {job} to be in accounting")

    def queue(self):
        form = "--Format=JobID,Account,State,QOS,Partition,NodeList,RestartCnt,SubmitTime"
        return self.run("squeue", "--noheader", "--partition=batch", "--sort=i", form)

    def accounting(self):
        """All that sacctmgr shows, of anyone."""
        return [self.run("sacctmgr", "--parsable2", "show", *view.split()).splitlines() for view in VIEWS]

    def partitions(self):
        return self.run("scontrol", "--all", "--oneliner", "show", "partition").splitlines()

    def transactions(self):
        """slurmdbd's own log of every change."""
        return self.run("sacctmgr", "--parsable2", "show", "transactions")


@contextmanager
def old_cluster():
    with stack.slurm_cluster(NAME, NODES) as daemons:
        yield OldCluster(daemons)
