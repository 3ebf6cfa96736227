"""Works out what Slurm would allocate from the counts of nodes, tasks, CPUs, GPUs and memory."""

from scheduling.sbatch.choices import Choices, value_of
from scheduling.sbatch.gres import parse_gres
from scheduling.sbatch.messages import about, cited
from scheduling.sbatch.spec import ScriptError, Shape
from scheduling.sbatch.values import MAX_NUMBER, parse_hosts, parse_megabytes, parse_nodes

_SIZES = (
    *("nodes", "nodelist", "ntasks", "ntasks-per-node", "ntasks-per-gpu", "cpus-per-task", "cpus-per-gpu"),
    *("gres", "gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task", "mincpus"),
    *("mem", "mem-per-cpu", "mem-per-gpu", "array"),
)
_PER_NODE = ("gres", "gpus-per-node", "gpus-per-socket")


def measure(chosen: Choices, notes: list[str], copies: int = 1) -> Shape:
    """The GPU options must already be plain counts. `copies` is the number of array tasks."""
    layout = _Layout(chosen)
    layout.read_nodes(notes)
    layout.read_sockets()
    layout.read_tasks_per_gpu()
    layout.read_gpus_per_task()
    layout.fit_nodes()
    shape = layout.shape()

    memory = (
        (shape.memory_per_node_mb or 0) * shape.nodes
        + (shape.memory_per_cpu_mb or 0) * shape.cpus
        + (shape.memory_per_gpu_mb or 0) * shape.gpus
    )
    if max(memory, shape.gpus * copies, shape.cpus * copies) > MAX_NUMBER:
        raise layout.conflict(_SIZES, "that is more in total than any cluster has. Ask for less")
    return shape


def _ceil(total: int, part: int) -> int:
    return -(-total // part)


class _Layout:
    """Counts imply one another, and each step fills in what it can. 0 stands for a count not yet known."""

    def __init__(self, chosen: Choices) -> None:
        self.chosen = chosen
        self.least, self.most = 1, 0  # nodes
        self.tasks = self.number("ntasks")
        self.node_tasks = self.number("ntasks-per-node")
        self.gpus = self.number("gpus")
        self.task_gpus = self.number("gpus-per-task")
        in_gres = parse_gres(value_of(chosen, "gres") or "none")[0]
        self.node_gpus = in_gres.count if in_gres else self.number("gpus-per-node")

    def number(self, name: str) -> int:
        return int(value_of(self.chosen, name) or 0)

    def megabytes(self, name: str) -> int | None:
        return parse_megabytes(value_of(self.chosen, name)) if name in self.chosen else None

    def conflict(self, names: tuple[str, ...], problem: str) -> ScriptError:
        first, *others = (self.chosen[name] for name in names if name in self.chosen)
        company = f" with {', '.join(map(cited, others))}" if others else ""
        return ScriptError(f"{about(first)} can't be met{company}: {problem}.")

    def divide(self, total: int, part: int, names: tuple[str, ...]) -> int:
        if total % part:
            raise self.conflict(names, f"{total} isn't a multiple of {part}. Change or remove one of them")
        return total // part

    def agree(self, stated: int, implied: int, what: str, names: tuple[str, ...]) -> int:
        if stated and stated != implied:
            raise self.conflict(names, f"they imply both {stated} and {implied} {what}. Remove one of them")
        return implied

    def read_nodes(self, notes: list[str]) -> None:
        if "nodes" in self.chosen:
            self.least, self.most = parse_nodes(value_of(self.chosen, "nodes"))
        named = len(parse_hosts(value_of(self.chosen, "nodelist")))
        if named > self.most > 0:
            raise self.conflict(
                ("nodelist", "nodes"), "every named node is used. Name fewer, or ask for more"
            )
        self.least = max(self.least, named)
        if 0 < self.tasks < self.least:
            self.least = self.most = self.tasks
            notes.append(
                f"{about(self.chosen['ntasks'])} lowers the number of nodes to {self.tasks}, as each one "
                "needs a task."
            )

    def read_sockets(self) -> None:
        if not (socket_gpus := self.number("gpus-per-socket")):
            return
        if not (sockets := self.number("sockets-per-node")):
            raise self.conflict(
                ("gpus-per-socket",), "the number of sockets is unknown. Add --sockets-per-node"
            )
        names = (*_PER_NODE, "sockets-per-node")
        self.node_gpus = self.agree(self.node_gpus, socket_gpus * sockets, "GPUs a node", names)

    def read_tasks_per_gpu(self) -> None:
        if not (gpu_tasks := self.number("ntasks-per-gpu")):
            return
        rivals = ("gpus-per-task", "gpus-per-socket", "ntasks-per-node")
        if any(name in self.chosen for name in rivals):
            raise self.conflict(("ntasks-per-gpu", *rivals), "Slurm takes only one of them. Remove the rest")
        if self.gpus:
            self.tasks = max(self.tasks, self.gpus * gpu_tasks)
        elif self.node_gpus:
            self.node_tasks = self.node_gpus * gpu_tasks
        elif self.tasks:
            self.gpus = self.divide(self.tasks, gpu_tasks, ("ntasks-per-gpu", "ntasks"))
        elif self.least == self.most:
            self.gpus, self.tasks = self.least, self.least * gpu_tasks
        else:
            raise self.conflict(("ntasks-per-gpu",), "the number of GPUs is unknown. Add --gpus or --ntasks")

    def read_gpus_per_task(self) -> None:
        if not self.task_gpus:
            return
        nodes_known = self.least == self.most or (self.node_tasks and not self.most)
        if not (self.gpus or self.tasks or nodes_known):
            raise self.conflict(("gpus-per-task",), "the number of tasks is unknown. Add --ntasks")
        names: tuple[str, ...]
        if self.gpus:
            names = ("gpus-per-task", "gpus", "ntasks")
            self.tasks = self.agree(self.tasks, self.divide(self.gpus, self.task_gpus, names), "tasks", names)
        if self.node_gpus:
            names = ("gpus-per-task", *_PER_NODE, "ntasks-per-node")
            implied = self.divide(self.node_gpus, self.task_gpus, names)
            self.node_tasks = self.agree(self.node_tasks, implied, "tasks a node", names)
            if 0 < self.tasks < implied:
                raise self.conflict((*names, "ntasks"), f"a node takes {implied} tasks. Raise --ntasks")

    def fit_nodes(self) -> None:
        if self.gpus and self.node_gpus:
            names: tuple[str, ...] = ("gpus", *_PER_NODE, "nodes")
            needed = self.divide(self.gpus, self.node_gpus, names)
            if not self.least <= needed <= (self.most or needed):
                raise self.conflict(names, f"the GPUs fill {needed} node(s). Change or remove one of them")
            self.least = self.most = needed
        if self.tasks and self.node_tasks:
            needed = _ceil(self.tasks, self.node_tasks)
            if needed > self.most > 0:
                names = ("ntasks", "ntasks-per-node", "ntasks-per-gpu", "gpus-per-task", "gpus", "nodes")
                raise self.conflict(
                    names, f"the tasks need {needed} nodes. Ask for more nodes or fewer tasks"
                )
            self.least = max(self.least, needed)
            self.most = self.most or self.least
        if self.tasks:
            self.most = min(self.most or self.tasks, self.tasks)
        elif not self.most and not self.gpus:
            self.most = self.least
        elif not self.most and self.node_tasks:
            # With no count of nodes sbatch takes this for the number of tasks, and a node needs one.
            self.most = max(self.least, self.node_tasks)
        if self.least <= self.gpus < self.most:
            self.most = self.gpus
        # Slurm lets tasks spill onto nodes without a GPU, but not nodes that were asked for.
        asked = "nodes" in self.chosen or "nodelist" in self.chosen
        if self.least > (self.most or self.gpus) or (asked and 0 < self.gpus < self.least):
            names = ("gpus", "ntasks", "ntasks-per-gpu", "ntasks-per-node", "nodes", "nodelist")
            raise self.conflict(names, "every node needs a task and a GPU. Ask for more, or for fewer nodes")

    def shape(self) -> Shape:
        nodes = self.least
        tasks = self.tasks or nodes * (self.node_tasks or 1)
        node_tasks = min(self.node_tasks, tasks) or _ceil(tasks, self.most or tasks)
        if self.node_tasks and self.tasks != 1:
            # Slurm sets aside a full node's worth even where the tasks don't fill the last node.
            tasks, node_tasks = nodes * self.node_tasks, self.node_tasks
        gpus = self.gpus or nodes * self.node_gpus or tasks * self.task_gpus
        node_gpus = self.node_gpus or node_tasks * self.task_gpus or _ceil(gpus, self.most or gpus or 1)
        if not gpus and self.megabytes("mem-per-gpu"):
            raise self.conflict(("mem-per-gpu",), "the job has no GPU. Ask for one, or use --mem")

        if "overcommit" in self.chosen:
            tasks, node_tasks = nodes, 1
        task_cpus = self.number("cpus-per-task") or 1
        gpu_cpus, floor = self.number("cpus-per-gpu"), self.number("mincpus")
        per_cpu = self.megabytes("mem-per-cpu")
        return Shape(
            nodes=nodes,
            max_nodes=self.most or None,
            gpus=gpus,
            gpus_per_node=node_gpus,
            cpus=max(tasks * task_cpus, gpus * gpu_cpus, nodes * floor),
            cpus_per_node=max(node_tasks * task_cpus, node_gpus * gpu_cpus, floor),
            memory_per_node_mb=0 if per_cpu == 0 else self.megabytes("mem"),
            memory_per_cpu_mb=per_cpu or None,
            memory_per_gpu_mb=self.megabytes("mem-per-gpu") or None,
            exclusive="exclusive" in self.chosen,
        )
