"""What the walk over all routes needs to know of exporting and erasing people."""

PUBLIC = set()
SHARED_OBJECTS = set()
STAFF_OBJECTS = ("api:personal-data",)
FIELDS = {}


def furnish(scene):
    return {}
