def test_the_command_shows_the_sandboxs_gpus_volume_and_links(sandbox):
    models = {row["name"]: row["card"]["memory_gb"] for row in sandbox.json("gpu", "list")}
    assert models == {"h100": 80, "a100": 40, "l40s": 48, "a40": 48, "mi300x": 192, "mi250": 64}
    (shared,) = (row for row in sandbox.json("volume", "list") if row["name"] == "shared")
    assert shared["path"] == shared["state_path"] == str(sandbox.folder / "volume")
    assert (shared["home"], sorted(shared["clusters"])) == ("hq", ["campus", "hq", "standby"])
    links = sandbox.json("link", "list")
    assert sorted((row["gbps"], row["trusted"]) for row in links) == [(1, True), (10, False), (100, True)]
    assert [row["queue_threshold"] for row in sandbox.json("cluster", "list") if row["name"] == "hq"] == [2]
    for command, word in [
        ("gpu list", "h100-sxm"),
        ("gpu catalogue", "mi355x"),
        ("volume list", "nfs"),
        ("link list", "campus"),
    ]:
        assert word in sandbox.run(*command.split()).stdout
