"""From a profile to the orders that would run it."""

import json
import shlex

from django.conf import settings

from federation.actions.volumes import volumes_of
from federation.models.folders import ProjectFolder
from inference.runner.bundle import packed
from inference.runner.notebook import Desk
from inference.runner.plan import Plan
from portal.notebooks import names
from portal.notebooks.profiles import pools_for
from scheduling.actions.submitting import Order
from scheduling.keeping import Keeping
from scheduling.models import Workload
from scheduling.models.notebooks import Notebook, NotebookProfile
from scheduling.reading.fleet import Fleet
from scheduling.submission import Submission
from tenants.models import Project, User
from tenants.tiers import Tier

IMAGE_COMMAND = "jupyter lab"
CPUS_WITHOUT_A_GPU = 2
CHECK_SECONDS = 60


def _folders(project: Project) -> list[ProjectFolder]:
    """Those that exist, then those that are about to. One that couldn't be made is left out."""
    rows = {
        folder.volume_id: folder for folder in project.folders.select_related("project__tenant", "volume")
    }
    folders = [rows.get(v.pk) or ProjectFolder(project=project, volume=v) for v in volumes_of(project)]
    return sorted((f for f in folders if f.ready or not f.problem), key=lambda folder: not folder.ready)


def _cpus(profile: NotebookProfile, fleet: Fleet) -> int:
    """Its GPUs' share of a node, which brings the same share of the memory. More would count as more GPUs."""
    if not profile.gpus:
        return CPUS_WITHOUT_A_GPU
    pools = pools_for(profile, fleet)
    nodes = [node for pool in pools for node in pool.nodes if node.gpus >= profile.gpus]
    return max(1, min((node.cpus * profile.gpus // node.gpus for node in nodes), default=1))


def script(project: Project, user: User, profile: NotebookProfile, folder: str) -> str:
    base_url = names.base_url(names.hub_user(project.tenant.slug, user.pk))
    command = profile.command or (IMAGE_COMMAND if profile.image else settings.NOTEBOOK_COMMAND)
    plan = Plan(
        command=tuple(shlex.split(command)),
        key_variable="JUPYTER_TOKEN",
        notebook=True,
        image=profile.image,
        health_path=f"{base_url}api/status",
        check_seconds=CHECK_SECONDS,
    )
    home_folder = f"notebooks/{project.tenant.slug}/{project.slug}"
    desk = Desk(plan.as_json(), base_url, folder, home_folder, profile.idle_minutes * 60)
    shebang, _, body = packed("notebook", json.dumps(desk._asdict())).partition("\n")
    return f"{shebang}\n#SBATCH --no-requeue\n{body}"


def orders(project: Project, user: User, profile: NotebookProfile, tier: Tier, fleet: Fleet) -> list[Order]:
    """The best first: one for each of the project's folders, then one that keeps its files in the home."""
    # Clusters may not share their homes, so it leans to the cluster that has its last files.
    earlier = Notebook.objects.filter(user=user, workload__project=project, workload__ran_on__isnull=False)
    warm = tuple(earlier.values_list("workload__ran_on__name", flat=True)[:1])
    return [
        Order(
            project,
            Submission(
                script=script(project, user, profile, folder.path if folder else ""),
                name="notebook",
                tier=tier.value,
                gpus=profile.gpus or None,
                gpu_model=profile.gpu_model,
                nodes=1,
                cpus=_cpus(profile, fleet),
                time=str(min(profile.hours * 60, fleet.times[tier].max_minutes)),
                volumes=[folder.volume.name] if folder else [],
            ),
            kept=Keeping(
                kind=Workload.Kind.NOTEBOOK.value, warm=() if folder else warm, container=bool(profile.image)
            ),
        )
        for folder in (*_folders(project), None)
    ]
