import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")
# Django's checks would import every view into each worker.
os.environ.setdefault("CELERY_SKIP_CHECKS", "true")

app = Celery("moorage")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()
