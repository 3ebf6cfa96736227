"""Local accounts, through django-allauth. An account works only on hosts where it has a role."""
