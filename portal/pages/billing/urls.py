from django.urls import path

from portal.pages.billing import invoices, overview

urlpatterns = [
    path("billing/", overview.index, name="billing"),
    path("billing/caps/", overview.cap, name="cap-set"),
    path("billing/caps/<int:cap_id>/remove/", overview.remove_cap, name="cap-remove"),
    path("billing/details/", overview.details, name="billing-details"),
    path("billing/invoices/<int:invoice_id>/", invoices.detail, name="invoice"),
    path("billing/invoices/<int:invoice_id>/pdf/", invoices.pdf, name="invoice-pdf"),
    path("billing/lines/<int:line_id>/", invoices.line, name="invoice-line"),
    path("billing/lines/<int:line_id>/export/", invoices.export_line, name="invoice-line-export"),
]
