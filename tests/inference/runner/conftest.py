import pytest

from tests.inference.runner.fake_hub import FakeHub
from tests.inference.runner.jobs import Node


@pytest.fixture
def hub():
    with FakeHub() as hub:
        yield hub


@pytest.fixture
def node(tmp_path, hub):
    node = Node(tmp_path)
    node.environment["HF_ENDPOINT"] = hub.url
    yield node
    for job in node.jobs:
        job.opened.close()
        job.process.kill()
        job.process.wait()
