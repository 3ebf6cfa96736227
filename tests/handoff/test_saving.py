import signal

import pytest

from benchmarks.handoff_rig import terms, until

PREEMPTED = 75


def preempt(site, job):
    site.works(job)
    job.signal(signal.SIGTERM)
    assert set(job.wait()) == {PREEMPTED}, job.output()


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("cause", ["sigterm", "leave", "warned"])
def test_a_preempted_job_saves_and_loses_no_step(site, cause, ranks):
    job = site.start("a", "--warning-seconds", "0.3", ranks=ranks)
    site.works(job)
    assert (job.folder / "busy").exists()
    if cause == "sigterm":
        job.processes[-1].terminate()
    elif cause == "leave":
        job.order("leave")
    else:
        (job.folder / "warned").touch()
    assert job.wait() == [PREEMPTED] * ranks
    assert not (job.folder / "busy").exists()
    assert len({site.steps_of(job, rank)[-1] for rank in range(ranks)}) == 1
    site.finish(site.start("b", ranks=ranks))


def test_a_job_that_expects_a_move_saves_and_works_on(site):
    job = site.start("a", "--warning-seconds", "0.1")
    site.works(job)
    job.order("expect", 1)
    (job.folder / "warned").touch()
    until(site.saves)
    assert not site.stands_still(job)
    agreed = terms(1)
    destination = site.start("b", receive=agreed)
    job.hand_over(destination, agreed)
    site.finish(destination)


def test_sigterm_in_a_move_ends_the_move_and_saves(site):
    agreed = terms(1)
    source, destination = site.start("a"), site.start("b", receive=agreed)
    peers = destination.says("ready")["peers"]
    destination.signal(signal.SIGSTOP)
    source.order("send", **agreed, peers=peers)
    source.says("copying")
    preempt(site, source)
    assert source.status["word"] == "stayed"
    site.finish(site.start("c"))


@pytest.mark.parametrize("damage", ["shortened", "changed", "missing"])
def test_a_torn_save_falls_back_to_the_one_before_on_every_rank(site, damage):
    for name in ("a", "b"):
        preempt(site, site.start(name, ranks=2))
    part = site.saves()[-1] / "rank-1"
    data = part.read_bytes()
    part.unlink()
    if damage != "missing":
        part.write_bytes(data[:-9] if damage == "shortened" else data[:-9] + b"!" + data[-8:])
    job = site.start("c", ranks=2)
    site.finish(job, each_step_once=False)
    assert site.steps_of(job)[0] == site.steps_of(site.jobs[1])[0]
    assert "is damaged" in job.output()


def test_saves_that_cannot_be_used_are_an_error_and_not_a_fresh_start(site):
    preempt(site, site.start("a"))
    wider = site.start("b", ranks=2)
    assert wider.wait() == [1, 1]
    assert "is of 1 ranks, but this job has 2" in wider.output()
    (site.saves()[0] / "rank-0").write_bytes(b"")
    damaged = site.start("c")
    assert damaged.wait() == [1]
    assert "remove them to start afresh" in damaged.output()


@pytest.mark.parametrize("env", [{}, {"MOORAGE_MOVE_DIR": ""}], ids=["in Moorage", "outside"])
def test_a_killed_job_goes_on_from_its_last_interval_save(site, env):
    job = site.start("a", "--save-every", "0.05", ranks=2, env=env)
    until(lambda: any(save.name > "000004" for save in site.saves()))
    job.kill()
    assert len(site.saves()) <= 3
    last = int(site.saves()[-1].name.rpartition("-")[2])
    job = site.start("b", ranks=2, env=env)
    site.finish(job, each_step_once=False)
    assert site.steps_of(job)[0] == site.steps_of(job, 1)[0] == last


@pytest.mark.parametrize("saving", [False, True])
@pytest.mark.parametrize("by", ["fence", "bar"])
def test_a_superseded_job_exits_without_saving(site, by, saving):
    fence = site.home / "fence"
    fence.write_text("2\n")
    (site.home / "state").mkdir()
    env = {"MOORAGE_FENCE_FILE": str(fence), "MOORAGE_FENCE_TOKEN": "2"}
    job = site.start("a", *["--stop-before", "save"] * saving, env=env)
    site.works(job)
    if saving:
        job.order("leave")
        until(lambda: site.stands_still(job))
    fence.write_text("10\n") if by == "fence" else (site.home / "state" / ".moorage-barred-2").touch()
    until(lambda: job.signal(signal.SIGCONT) or job.processes[0].poll() is not None)
    assert job.wait() == [3]
    assert not site.saves()
    assert not (job.folder / "busy").exists()


def test_a_state_folder_that_cannot_be_written_does_not_stop_the_work(site):
    (site.home / "state").touch()
    job = site.start("a", "--save-every", "0.05")
    until(lambda: "was not saved" in job.output())
    site.works(job)
