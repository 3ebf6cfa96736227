from django.urls import path

from portal.pages.files import browser, ssh_keys, uploads

urlpatterns = [
    path("files/", browser.index, name="files"),
    path("files/delete/", browser.delete, name="file-delete"),
    path("files/download/", browser.download, name="file-download"),
    path("files/folder/", browser.make_folder, name="file-folder"),
    path("files/upload/", uploads.whole, name="file-upload"),
    path("files/uploads/", uploads.start, name="file-upload-start"),
    path("files/uploads/<slug:upload>/", uploads.piece, name="file-upload-piece"),
    path("ssh-keys/", ssh_keys.index, name="ssh-keys"),
    path("ssh-keys/<int:key_id>/remove/", ssh_keys.remove, name="ssh-key-remove"),
]
