from unittest.mock import patch

import yaml
from drf_spectacular.generators import SchemaGenerator


def test_the_schema_is_made_once_and_is_the_same_in_each_format(db, client):
    as_json = client.get("/api/v1/schema/", headers={"Accept": "application/vnd.oai.openapi+json"})
    as_yaml = client.get("/api/v1/schema/")
    assert as_json["Content-Type"] == "application/vnd.oai.openapi+json"
    assert as_yaml["Content-Type"] == "application/vnd.oai.openapi; charset=utf-8"
    assert yaml.load(as_yaml.content, yaml.CSafeLoader)["paths"].keys() == as_json.json()["paths"].keys()
    assert "/api/v1/workloads/" in as_json.json()["paths"]
    with patch.object(SchemaGenerator, "get_schema", side_effect=AssertionError):
        assert client.get("/api/v1/schema/?version=other").content == as_yaml.content
