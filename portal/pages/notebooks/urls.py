from django.urls import path

from portal.pages.notebooks import views

urlpatterns = [
    path("notebooks/", views.index, name="notebooks"),
    path("notebooks/sign-in/", views.sign_in, name="notebook-sign-in"),
    path("notebooks/<str:notebook_id>/stop/", views.stop, name="notebook-stop"),
]
