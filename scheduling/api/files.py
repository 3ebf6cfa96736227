from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Any

from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from scheduling.files import browsing, uploading
from scheduling.files.accounts import own_unix_account
from scheduling.files.errands import PIECE_BYTES
from scheduling.files.places import AREAS, Place, find_place
from scheduling.files.responses import attachment
from scheduling.models.uploads import Upload
from tenants.access import Actor
from tenants.api.door import Door
from tenants.api.inputs import Input
from tenants.errors import Refused

BYTES = "application/octet-stream"
PATH = r"Inside the folder. A backslash, and a byte that isn't printable UTF-8, is written as \xNN."


class PlaceInput(Input):
    project = serializers.CharField(required=False, help_text="For a project's folder.")
    volume = serializers.CharField(required=False, help_text="If the project has several.")
    workload = serializers.CharField(required=False, help_text="For a folder of one of your own workloads.")
    attempt = serializers.IntegerField(
        required=False, min_value=1, max_value=10**6, help_text="By default, its last."
    )
    area = serializers.ChoiceField(AREAS, required=False, help_text="By default, its working directory.")


class PathInput(PlaceInput):
    path = serializers.CharField(trim_whitespace=False, help_text=PATH)


class ListingInput(PlaceInput):
    path = serializers.CharField(default="", allow_blank=True, trim_whitespace=False, help_text=PATH)
    search = serializers.CharField(
        default="", allow_blank=True, max_length=200, help_text="Words in the name."
    )
    cursor = serializers.CharField(default="", allow_blank=True)
    limit = serializers.IntegerField(default=100, min_value=1, max_value=1000)


class DeletionInput(PathInput):
    recursive = serializers.BooleanField(default=False, help_text="Delete a folder with all that is in it.")


class OffsetInput(Input):
    offset = serializers.IntegerField(default=0, min_value=0, max_value=2**53, help_text="The first byte.")


class DownloadInput(OffsetInput, PathInput):
    pass


class UploadInput(PathInput):
    size = serializers.IntegerField(min_value=0, max_value=uploading.MOST_BYTES, help_text="In bytes.")
    overwrite = serializers.BooleanField(default=False)


class FileSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    path = serializers.CharField(help_text=PATH)
    kind = serializers.ChoiceField(browsing.KINDS)
    size = serializers.IntegerField()
    modified_at = serializers.DateTimeField()


class FilePageSerializer(serializers.Serializer[Any]):
    next = serializers.CharField(allow_null=True)
    previous = serializers.CharField(allow_null=True, help_text="Always null: a folder is read forwards.")
    results = FileSerializer(many=True)


class NewFolderSerializer(serializers.Serializer[Any]):
    path = serializers.CharField()


class UploadSerializer(serializers.ModelSerializer[Upload]):
    piece_bytes = serializers.SerializerMethodField(help_text="The most that one piece may hold.")

    class Meta:
        model = Upload
        fields = read_only_fields = ["id", "path", "size", "received", "done", "piece_bytes"]

    def get_piece_bytes(self, _upload: Upload) -> int:
        return PIECE_BYTES


class ClusterLoginSerializer(serializers.Serializer[Any]):
    cluster = serializers.CharField()
    takes_keys = serializers.BooleanField(help_text="Its login nodes can fetch your SSH keys.")
    host = serializers.CharField(allow_blank=True, help_text="Where to log in, if staff have said.")
    problem = serializers.CharField(allow_blank=True, help_text="Why nothing runs as you there yet.")


class UnixAccountSerializer(serializers.Serializer[Any]):
    name = serializers.CharField(allow_blank=True)
    uid = serializers.IntegerField(allow_null=True)
    clusters = ClusterLoginSerializer(many=True)


def _place(actor: Actor, given: dict[str, Any]) -> Place:
    """Takes its fields out of those given."""
    return find_place(actor, **{name: given.pop(name) for name in given.keys() & PlaceInput().fields.keys()})


def _after(cursor: str) -> str:
    try:
        return urlsafe_b64decode(cursor).decode()
    except ValueError:
        raise Refused("That is not a cursor. Follow a page's `next`.", "cursor") from None


class Files(Door):
    @extend_schema(operation_id="files_list", parameters=[ListingInput], responses=FilePageSerializer)
    def get(self, request: Request) -> Response:
        """What is in a folder of your project's, or of your workload's, by name."""
        given = self.query(ListingInput)
        place = _place(self.actor, given)
        found = browsing.list_folder(place, after=_after(given.pop("cursor")), **given)
        cursor = urlsafe_b64encode(found.more_after.encode()).decode()
        following = replace_query_param(request.build_absolute_uri(), "cursor", cursor) if cursor else None
        return Response(
            FilePageSerializer({"next": following, "previous": None, "results": found.entries}).data
        )

    @extend_schema(request=PathInput, responses={201: NewFolderSerializer})
    def post(self, request: Request) -> Response:
        """Make a folder."""
        given = self.body(PathInput)
        return Response({"path": browsing.make_folder(_place(self.actor, given), given["path"])}, status=201)

    @extend_schema(parameters=[DeletionInput], responses={204: None})
    def delete(self, request: Request) -> Response:
        """Delete a file, a link or a folder, for good."""
        given = self.query(DeletionInput)
        place = _place(self.actor, given)
        browsing.delete(self.actor, place, **given)
        return Response(status=204)


class FileContent(Door):
    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        return super().perform_content_negotiation(
            request, force=True
        )  # whatever is accepted, errors are JSON

    @extend_schema(parameters=[DownloadInput], responses={(200, BYTES): OpenApiTypes.BINARY})
    def get(self, request: Request) -> StreamingHttpResponse:
        """Download a file. If fewer bytes come than Content-Length says, go on with `offset`."""
        given = self.query(DownloadInput)
        place = _place(self.actor, given)
        return attachment(request._request, self.actor, browsing.download(place, **given))


class Uploads(Door):
    @extend_schema(request=UploadInput, responses={201: UploadSerializer})
    def post(self, request: Request) -> Response:
        """Begin an upload, and then PUT its pieces in order. The file appears with the last."""
        given = self.body(UploadInput)
        place = _place(self.actor, given)
        return Response(UploadSerializer(uploading.start_upload(self.actor, place, **given)).data, status=201)


class UploadPieces(Door):
    @extend_schema(responses=UploadSerializer)
    def get(self, request: Request, upload: str) -> Response:
        """How far it has come."""
        return Response(UploadSerializer(uploading.find_upload(self.actor, upload)).data)

    @extend_schema(parameters=[OffsetInput], request={BYTES: OpenApiTypes.BINARY}, responses=UploadSerializer)
    def put(self, request: Request, upload: str) -> Response:
        """One piece, as the body. It is safe to send one again."""
        row, offset = uploading.find_upload(self.actor, upload), self.query(OffsetInput)["offset"]
        return Response(UploadSerializer(uploading.write_piece(self.actor, row, offset, request.body)).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, upload: str) -> Response:
        """Give it up. Nothing of it stays, unless it was done."""
        uploading.abandon_upload(self.actor, uploading.find_upload(self.actor, upload))
        return Response(status=204)


class OwnUnixAccount(Door):
    @extend_schema(responses=UnixAccountSerializer)
    def get(self, request: Request) -> Response:
        """The account that your jobs, your files and your SSH keys use."""
        return Response(UnixAccountSerializer(own_unix_account(self.actor)).data)
