def test_a_write_that_lacks_its_last_slash_is_sent_on_as_it_is(client, world):
    asked = {
        "data": {"slug": "harbour", "name": "Harbour"},
        "content_type": "application/json",
        "headers": {"Authorization": f"Bearer {world.token(world.staff)}"},
    }
    moved = client.post("/api/v1/tenants", **asked)
    assert (moved.status_code, moved["Location"]) == (308, "/api/v1/tenants/")
    assert "End the route with a slash" in moved.json()["error"]["message"]
    made = client.post(moved["Location"], **asked)
    assert (made.status_code, made.json()["slug"]) == (201, "harbour")


def test_a_read_is_redirected_and_an_unknown_route_is_not(client, db):
    assert client.get("/api/v1/tenants").status_code == 301
    assert client.post("/api/v1/nowhere").status_code == 404
