from django.db import Error, connection
from django.http import HttpRequest, HttpResponse


def healthz(request: HttpRequest) -> HttpResponse:
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
    except Error:
        return HttpResponse("The database is not answering.\n", content_type="text/plain", status=503)
    return HttpResponse("ok\n", content_type="text/plain")
