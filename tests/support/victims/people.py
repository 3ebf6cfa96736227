"""What the walk over all routes needs to know of accounts and brands."""

PUBLIC = {
    "account_set_password",
    "api:login-token",
    "api:logins",
    "favicon-png",
    "invitation",
    "look",
    "mfa_index",
}
SHARED_OBJECTS = {"invitation"}
STAFF_OBJECTS = ()
FIELDS = {"file": "ZW1haWwKYUBiLmV4YW1wbGU=", "machine": "x", "secret": "x"}


def furnish(scene):
    return {"invitation": "wrong", "people": scene.victim.billing.user.email}
