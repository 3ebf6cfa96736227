from django.urls import path
from rest_framework.routers import SimpleRouter

from billing.api import exports, history, levels, reports
from billing.api.accounts import BillingDetails, OperatorDetails, Spending
from billing.api.allowances import Adjustments, Caps, Grants, Prepayments
from billing.api.invoices import Invoices, Lines

router = SimpleRouter()
router.register("adjustments", Adjustments, "adjustment")
router.register("caps", Caps, "cap")
router.register("grants", Grants, "grant")
router.register("invoice-lines", Lines, "invoice-line")
router.register("invoices", Invoices, "invoice")
router.register("prepayments", Prepayments, "prepayment")

urlpatterns = [
    path("billing-details/", BillingDetails.as_view(), name="billing-details"),
    path("operator-details/", OperatorDetails.as_view(), name="operator-details"),
    path("spending/", Spending.as_view(), name="spending"),
    *router.urls,
    *exports.urlpatterns,
    *history.urlpatterns,
    *levels.urlpatterns,
    *reports.urlpatterns,
]
