"""files.js sends a file in pieces. Without script, the form sends it whole."""

from django import forms
from django.contrib import messages
from django.http import HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.translation import gettext

from federation.slurm.file_names import name_as_text
from portal.pages.door import PageRequest, page
from portal.pages.files.addresses import folder_url, place_asked
from portal.pages.files.browser import path_in, telling
from portal.pages.forms import Form
from scheduling.files import uploading
from scheduling.files.errands import PIECE_BYTES
from scheduling.models.uploads import Upload


class StartForm(Form):
    name = forms.CharField(strip=False)
    size = forms.IntegerField()
    overwrite = forms.BooleanField(required=False)


class PieceForm(Form):
    offset = forms.IntegerField(min_value=0)


def _progress(upload: Upload) -> JsonResponse:
    url = reverse("file-upload-piece", args=[upload.pk])
    return JsonResponse({"url": url, "received": upload.received, "done": upload.done, "piece": PIECE_BYTES})


def _path(request: PageRequest, name: str) -> str:
    return path_in(request, name_as_text(name.encode(errors="replace")))


@page("POST")
def whole(request: PageRequest) -> HttpResponse:
    place, overwrite = place_asked(request), "overwrite" in request.POST
    if not (files := request.FILES.getlist("files")):
        messages.error(request, gettext("Choose a file to upload."))
    for file in files:
        with telling(request):
            path = _path(request, file.name or "")
            uploading.upload_file(request.actor, place, path, file, file.size or 0, overwrite=overwrite)
            messages.success(request, gettext("%(name)s is uploaded.") % {"name": file.name})
    return redirect(folder_url(place, request.GET.get("path", "")))


@page("POST")
def start(request: PageRequest) -> JsonResponse:
    place, given = place_asked(request), StartForm(request.POST).values()
    return _progress(uploading.start_upload(request.actor, place, _path(request, given.pop("name")), **given))


@page("PUT", "DELETE")
def piece(request: PageRequest, upload: str) -> HttpResponse:
    row = uploading.find_upload(request.actor, upload)
    if request.method == "DELETE":
        uploading.abandon_upload(request.actor, row)
        return HttpResponse(status=204)
    offset = PieceForm(request.GET).values()["offset"]
    return _progress(uploading.write_piece(request.actor, row, offset, request.body))
