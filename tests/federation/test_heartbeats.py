from datetime import timedelta

import pytest
from django.utils import timezone

from federation.actions.heartbeats import age_heartbeats, record_answer
from federation.models import Cluster
from federation.slurm.survey import NEEDED, missing_settings
from scheduling.site.watching import watch_cluster


@pytest.mark.parametrize(("seconds", "state"), [(100, "online"), (200, "suspect"), (400, "lost")])
def test_a_cluster_that_stays_silent_becomes_suspect_and_then_lost(world, unscoped, seconds, state):
    Cluster.objects.update(last_seen_at=timezone.now() - timedelta(seconds=seconds))
    age_heartbeats()
    cluster = Cluster.objects.get(name="hq")
    assert cluster.state == state
    record_answer(cluster)
    assert Cluster.objects.get(name="hq").online


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        ("{}", "lacks partitions_file and work_root"),
        ('{"pth": ""}', "unknown key 'pth'"),
    ],
)
def test_a_bad_access_file_is_reported_on_the_cluster(world, unscoped, settings, tmp_path, content, message):
    settings.SECRETS_DIR = str(tmp_path)
    if content:
        (tmp_path / "hq.json").write_text(content)
    watch_cluster(Cluster.objects.get(name="hq"))
    cluster = Cluster.objects.get(name="hq")
    assert (cluster.state, message in cluster.last_error) == ("suspect", True)


def test_the_lines_that_slurm_conf_lacks_are_named():
    config = {name: ",".join(("other", *words)) for name, words in NEEDED.items()} | {
        "PriorityWeightQOS": "5"
    }
    assert missing_settings(config) == ()
    assert missing_settings(config | {"PreemptMode": "OFF"}) == ("PreemptMode=REQUEUE",)
