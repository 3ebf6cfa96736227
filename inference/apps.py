from importlib import import_module

from django.apps import AppConfig


class InferenceConfig(AppConfig):
    name = "inference"

    def ready(self) -> None:
        import_module("inference.pod_output")
        import_module("inference.receivers")
        import_module("inference.replacing")
