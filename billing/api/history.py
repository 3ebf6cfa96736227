"""Imported accounting, and the ledger's checks against Slurm."""

from django.urls import URLPattern, URLResolver

urlpatterns: list[URLPattern | URLResolver] = []
