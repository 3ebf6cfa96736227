"""Scripts to start from. Each runs as it is, wherever there is a python3."""

from dataclasses import dataclass
from importlib.resources import files

from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from tenants.errors import NotFound


@dataclass(frozen=True, slots=True)
class JobTemplate:
    slug: str
    name: StrOrPromise
    summary: StrOrPromise

    @property
    def kind(self) -> str:
        """Of the workload, which a script's header can't say."""
        return self.slug

    @property
    def script(self) -> str:
        return (files(__name__) / f"{self.slug}.sbatch").read_text(encoding="utf-8")


TEMPLATES = (
    JobTemplate("training", _("Training"), _("Saves checkpoints, and resumes after a preemption.")),
    JobTemplate("sweep", _("Sweep"), _("An array with a task for each set of hyperparameters.")),
    JobTemplate("evaluation", _("Evaluation"), _("Scores a checkpoint, and keeps every result.")),
)


def find_template(slug: str) -> JobTemplate:
    for template in TEMPLATES:
        if template.slug == slug:
            return template
    words = gettext("There is no such template. Use one of: %(names)s.")
    raise NotFound(words % {"names": ", ".join(template.slug for template in TEMPLATES)})
