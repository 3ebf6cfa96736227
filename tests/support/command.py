"""The command, against a real web server."""

import json

import pytest
from click.testing import CliRunner

from portal.cli.main import main


@pytest.fixture
def command_of(committed, world, live_server):
    def command(actor):
        runner = CliRunner(env={"MOORAGE_URL": live_server.url, "MOORAGE_TOKEN": world.token(actor)})

        def run(line, *more, fails=False, **options):
            done = runner.invoke(main, [*line.split(), *map(str, more)], catch_exceptions=False, **options)
            assert bool(done.exit_code) == fails, done.output
            return done.stderr if fails else json.loads(done.stdout) if "--json" in line else done.stdout

        return run

    return command
