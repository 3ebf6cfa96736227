"""What happens to an address that lacks its last slash."""

from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.middleware.common import CommonMiddleware

from tenants.api.error_shape import json_error


class Slashes(CommonMiddleware):
    """A client follows Django's 301 with a GET, so a POST would get a 200 and have done nothing.

    It follows a 308 with the same method and body. One that doesn't follow is told why.
    """

    def process_response(self, request: HttpRequest, response: HttpResponseBase) -> HttpResponseBase:
        writes = request.path_info.startswith("/api/") and request.method not in ("GET", "HEAD")
        if writes and response.status_code == 404 and self.should_redirect_with_slash(request):
            response = json_error(308, "moved", "Nothing was done. End the route with a slash.")
            response["Location"] = request.get_full_path(force_append_slash=True)
        return super().process_response(request, response)
