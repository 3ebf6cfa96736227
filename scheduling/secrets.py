"""The secret of a workload that Moorage keeps. It is worked out when it is needed, and never stored."""

from django.utils.crypto import salted_hmac


def workload_secret(workload_id: str) -> str:
    return salted_hmac("scheduling.workload_secret", workload_id, algorithm="sha256").hexdigest()
