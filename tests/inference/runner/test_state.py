from inference.runner import proof, status
from tests.inference.runner.jobs import service_plan


def test_a_successor_waits_to_be_let_in_and_then_for_the_state_folder(node, tmp_path):
    folder = tmp_path / "state"
    first = node.serve(service_plan(state_folder=str(folder)))
    assert (first.starts[0]["env"]["MOORAGE_STATE_DIR"], folder.stat().st_mode & 0o777) == (
        str(folder),
        0o700,
    )

    second = node.run(service_plan(state_folder=str(folder), gated=True))
    second.reach(status.WAITING)
    second.connect(proof.LET_IN)
    second.reach(status.STARTING, "let go of the state folder")
    assert not second.starts
    first.stop()
    second.reach(status.READY)


def test_a_link_in_the_state_folders_place_fails_it_before_its_gate(node, tmp_path):
    (folder := tmp_path / "state").symlink_to(tmp_path)
    job = node.run(service_plan(state_folder=str(folder), gated=True))
    assert "is not this Unix account's" in job.failure()
