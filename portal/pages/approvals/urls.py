from django.urls import path

from portal.pages.approvals import views

urlpatterns = [
    path("requests/", views.index, name="requests"),
    path("requests/new/<slug:kind>/", views.new, name="request-new"),
    path("requests/<int:number>/", views.detail, name="request"),
    path("requests/<int:number>/approve/", views.approve, name="request-approve"),
    path("requests/<int:number>/reject/", views.reject, name="request-reject"),
    path("requests/<int:number>/withdraw/", views.withdraw, name="request-withdraw"),
    path("projects/<slug:slug>/term/", views.term, name="project-term"),
]
