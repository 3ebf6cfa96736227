"""A real OpenID Connect provider, which signs in whoever is named on its page."""

import os
import sys
from pathlib import Path

from portal.sandbox.ports import HOST
from portal.sandbox.service import Service

# Each one's name and groups, by the address that is also their subject.
PEOPLE = {
    "newcomer@northfield.example": ("Newcomer", ["students"]),
    "lecturer@northfield.example": ("Lecturer", ["staff", "climate"]),
    "student@northfield.example": ("Student", ["students"]),
}
# In place of its own frame, which fetches a style sheet from the internet.
FRAME = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>The sandbox's identity provider</title>
<style>
  :root { color-scheme: light dark; font: 1rem/1.5 system-ui, sans-serif }
  main { max-width: 36rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
  button, input { box-sizing: border-box; width: 100%; margin: .25rem 0; padding: .6rem; font: inherit }
</style>
<main>{% block content %}{{ content }}{% endblock %}</main>
</html>
"""


class Provider(Service):
    def __init__(self, root: Path, port: int) -> None:
        super().__init__(root, "provider", [port])
        self.port = port
        self.issuer = f"http://{HOST}:{port}"

    def launch(self) -> None:
        self.spawn([sys.executable, "-P", "-m", "portal.sandbox.provider", str(self.port)])


def serve(port: int) -> None:
    # Here, so that the command starts without them.
    import jinja2
    import oidc_provider_mock
    from werkzeug.serving import make_server

    os.environ["AUTHLIB_INSECURE_TRANSPORT"] = "1"
    people = [
        oidc_provider_mock.User(
            sub=email, claims={"email": email, "email_verified": True, "name": name, "groups": groups}
        )
        for email, (name, groups) in PEOPLE.items()
    ]
    app = oidc_provider_mock.app(require_nonce=True, user_claims=people)
    app.jinja_env.loader = jinja2.ChoiceLoader(
        [jinja2.DictLoader({"_base.html": FRAME}), app.create_global_jinja_loader()]
    )
    make_server(HOST, port, app, threaded=True).serve_forever()


if __name__ == "__main__":
    serve(int(sys.argv[1]))
