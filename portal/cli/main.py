"""The command's entry point. Subcommands load on demand, so that `submit` starts quickly."""

import click

from portal.cli.lazy import LazyGroup

COMMANDS = {
    "apply": "portal.cli.site",
    "approval": "portal.cli.approvals",
    "backup": "portal.cli.safekeeping",
    "budget": "portal.cli.budgets",
    "cluster": "portal.cli.site",
    "deployment": "portal.cli.deployments",
    "doctor": "portal.cli.doctor",
    "evaluate": "portal.cli.evaluate",
    "file": "portal.cli.files",
    "gpu": "portal.cli.fleet",
    "hardware": "portal.cli.hardware",
    "health-rule": "portal.cli.health",
    "incident": "portal.cli.health",
    "identity": "portal.cli.providers",
    "invoice": "portal.cli.invoices",
    "key": "portal.cli.keys",
    "kubernetes": "portal.cli.kubernetes",
    "link": "portal.cli.fleet",
    "login": "portal.cli.login",
    "login-node": "portal.cli.ssh",
    "logout": "portal.cli.login",
    "maintenance": "portal.cli.reservations",
    "manage": "portal.cli.servers",
    "member": "portal.cli.tenants",
    "model": "portal.cli.models",
    "notebook": "portal.cli.notebooks",
    "personal-data": "portal.cli.personal_data",
    "power": "portal.cli.power",
    "project": "portal.cli.tenants",
    "provider": "portal.cli.providers",
    "quota": "portal.cli.quotas",
    "report": "portal.cli.reports",
    "request": "portal.cli.site",
    "reseal": "portal.cli.safekeeping",
    "reservation": "portal.cli.reservations",
    "retention": "portal.cli.safekeeping",
    "sandbox": "portal.cli.sandbox",
    "serve": "portal.cli.servers",
    "service": "portal.cli.services",
    "service-level": "portal.cli.levels",
    "simulate": "portal.cli.simulate",
    "spending": "portal.cli.spending",
    "ssh-key": "portal.cli.ssh",
    "submit": "portal.cli.submit",
    "template": "portal.cli.templates",
    "tenant": "portal.cli.tenants",
    "token": "portal.cli.tenants",
    "usage": "portal.cli.usage",
    "volume": "portal.cli.fleet",
    "workload": "portal.cli.workloads",
}


@click.group(cls=LazyGroup, modules=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="moorage")
@click.option("--json", is_flag=True, help="Print one JSON value. May also follow the command.")
def main(json: bool) -> None:
    """Run and use Moorage.

    Commands talk to the REST API at MOORAGE_URL with the token in MOORAGE_TOKEN,
    or where `moorage login` signed in.
    """
