from billing.api import exports, history, levels, reports

urlpatterns = [*exports.urlpatterns, *history.urlpatterns, *levels.urlpatterns, *reports.urlpatterns]
