"""Every setting comes from the environment. docs/settings.md lists them."""

from pathlib import Path
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import django_stubs_ext
import environ
from django.core.exceptions import ImproperlyConfigured

from portal import database
from portal.id_ranges import id_range
from portal.languages import languages_in
from portal.notebooks.checks import check_hub
from portal.operations import logs
from tenants import redis_clients

django_stubs_ext.monkeypatch()
env = environ.Env()
env.prefix = "MOORAGE_"

# A wheel carries templates and static files inside the package; a checkout has them beside it.
_package = Path(__file__).resolve().parent
ASSETS = _package if (_package / "templates").is_dir() else _package.parent

URL_BASE: str = env.str("URL_BASE").rstrip("/")
_base = urlsplit(URL_BASE)
DOMAIN = _base.hostname or ""
_https = _base.scheme == "https"
OPERATOR_NAME: str = env.str("OPERATOR_NAME", "Moorage")
GATEWAY_URL: str = env.str("GATEWAY_URL", f"{URL_BASE}/v1").rstrip("/")
REDIS_URL: str = env.str("REDIS_URL")
try:
    _broker = redis_clients.broker(REDIS_URL)
except ValueError as error:
    raise ImproperlyConfigured(f"MOORAGE_REDIS_URL is malformed. {error}") from None
SERVING_USER: str = env.str("SERVING_USER", "moorage-serving")
SECRETS_DIR: str = env.str("SECRETS_DIR", "")
POLL_SECONDS: int = env.int("POLL_SECONDS", 5)
METER_SECONDS: int = env.int("METER_SECONDS", 300)
RECONCILE_SECONDS: int = env.int("RECONCILE_SECONDS", 60)
LOST_SECONDS: int = env.int("LOST_SECONDS", 300)
BMC_SECONDS: int = env.int("BMC_SECONDS", 60)
BMC_TIMEOUT: float = env.float("BMC_TIMEOUT", 10)
GPU_SECONDS: int = env.int("GPU_SECONDS", 30)
MOVE_SAVE_SECONDS: int = env.int("MOVE_SAVE_SECONDS", 300)
MOVE_COOL_DOWN_SECONDS: int = env.int("MOVE_COOL_DOWN_SECONDS", 1800)
SLURM_TIMEOUT: int = env.int("SLURM_TIMEOUT", 60)
PROVIDER_SECONDS: int = env.int("PROVIDER_SECONDS", 300)
STORAGE_SECONDS: int = env.int("STORAGE_SECONDS", 900)
BILLING_ZONE = ZoneInfo(env.str("BILLING_ZONE", "UTC"))
INVOICE_PREFIX: str = env.str("INVOICE_PREFIX", "INV")
CREDIT_NOTE_PREFIX: str = env.str("CREDIT_NOTE_PREFIX", "CN")
EXPORTS_DIR: str = env.str("EXPORTS_DIR", "")
SPENDING_SECONDS: int = env.int("SPENDING_SECONDS", 60)
UNIX_UIDS: range = id_range("MOORAGE_UNIX_UIDS", env.str("UNIX_UIDS", ""))
UNIX_GIDS: range = id_range("MOORAGE_UNIX_GIDS", env.str("UNIX_GIDS", ""))
HUB_URL: str = env.str("HUB_URL", "").rstrip("/")
HUB_SECRET: str = env.str("HUB_SECRET", "")
check_hub(HUB_URL, HUB_SECRET, DOMAIN)
NOTEBOOK_COMMAND: str = env.str("NOTEBOOK_COMMAND", "jupyter lab")

SECRET_KEY: str = env.str("SECRET_KEY")
SECRET_KEY_FALLBACKS: list[str] = env.list("SECRET_KEY_FALLBACKS", default=[])
KEEP_DAYS = {
    kind: env.int(f"KEEP_{kind.upper()}_DAYS", 0) for kind in ("scripts", "calls", "requests", "people")
}
DEBUG: bool = env.bool("DEBUG", False)
OWN_HOSTS: list[str] = [f".{DOMAIN}", *env.list("ALLOWED_HOSTS", default=[])]
# Tenants' custom domains are in the database, so portal.hosts checks the host instead.
ALLOWED_HOSTS = ["*"]
STAFF_MFA: bool = env.bool("STAFF_MFA", True)
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = _https
SECURE_REDIRECT_EXEMPT = ["^healthz$"]
SECURE_HSTS_SECONDS = 365 * 24 * 3600 if _https else 0
SECURE_HSTS_INCLUDE_SUBDOMAINS = _https
# Browsers' preload lists are hard to leave, so only the domain's owner can choose to join.
SECURE_HSTS_PRELOAD: bool = env.bool("HSTS_PRELOAD", False)
SILENCED_SYSTEM_CHECKS = ["security.W021"]
# With this prefix, no other host under the domain can set the cookie.
SESSION_COOKIE_NAME, CSRF_COOKIE_NAME = (f"{'__Host-' * _https}{name}" for name in ("sessionid", "csrftoken"))
CSRF_COOKIE_HTTPONLY = True
PAGE_REQUESTS_PER_MINUTE: int = env.int("PAGE_REQUESTS_PER_MINUTE", 6000)
DATA_UPLOAD_MAX_MEMORY_SIZE = 20_000_000

INSTALLED_APPS = [
    "portal",
    "unfold",
    "unfold.contrib.filters",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "allauth",
    "allauth.account",
    "allauth.mfa",
    "django_filters",
    "django_htmx",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "guardian",
    "rest_framework",
    "billing",
    "inference",
    "scheduling",
    "federation",
    "tenants",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "portal.hardening.policy.content_security",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "portal.slashes.Slashes",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "portal.hosts.tenant_by_host",
    "portal.viewer.as_the_viewer_reads",
    "portal.hardening.rates.pages_a_minute",
    "portal.accounts.sessions.sessions_in_their_place",
    "portal.hosts.admin_for_staff",
]
ROOT_URLCONF = "portal.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [ASSETS / "static"]
# Served from where they are installed, so there is nothing to collect.
WHITENOISE_USE_FINDERS = True

_database = env.db_url("DATABASE_URL", engine="django.db.backends.postgresql")
DATABASES = {"default": database.described(_database, env.int("DATABASE_CONNECTIONS", 16))}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
CACHES = {
    "default": {
        "BACKEND": "portal.cache.Cache",
        "LOCATION": [REDIS_URL],  # Django would split a string at its commas
        "OPTIONS": {"pool_class": redis_clients.Pools, "socket_timeout": 5, "socket_connect_timeout": 5},
    }
}
CHANNEL_LAYERS = {
    "default": {
        "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
        "CONFIG": {"hosts": [redis_clients.channel_host(REDIS_URL)]},
    }
}
USE_TZ = True
TIME_ZONE = "UTC"
LANGUAGE_CODE = "en-gb"
LOCALE_PATHS: list[str] = env.list("LOCALE_PATHS", default=[])
LANGUAGES = languages_in(LOCALE_PATHS)

SESSION_ENGINE = "portal.signin.sessions"
AUTH_USER_MODEL = "tenants.User"
AUTHENTICATION_BACKENDS = [
    "portal.accounts.adapters.HostBackend",
    "guardian.backends.ObjectPermissionBackend",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 12}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
ANONYMOUS_USER_NAME = None
LOGIN_URL = "account_login"
LOGIN_REDIRECT_URL = "/"
ACCOUNT_ADAPTER = "portal.accounts.adapters.HostAdapter"
ACCOUNT_FORMS = {"reset_password": "portal.accounts.adapters.HostResetForm"}
ACCOUNT_EMAIL_UNKNOWN_ACCOUNTS = False
ACCOUNT_LOGIN_METHODS = {"email"}
ACCOUNT_SIGNUP_FIELDS = ["email*", "password1*"]
ACCOUNT_USER_MODEL_USERNAME_FIELD = None
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_DEFAULT_HTTP_PROTOCOL = _base.scheme
ACCOUNT_EMAIL_NOTIFICATIONS = True
MFA_ADAPTER = "portal.accounts.adapters.SecondFactorAdapter"
MFA_SUPPORTED_TYPES = ["totp", "recovery_codes"]
MFA_TOTP_TOLERANCE = 1
MFA_ALLOW_UNVERIFIED_EMAIL = True  # nobody signs up, and a password is set only through the mailbox

globals().update(env.email_url("EMAIL_URL", default="smtp://localhost:25"))
EMAIL_TIMEOUT = 20
DEFAULT_FROM_EMAIL: str = env.str("EMAIL_FROM", f"moorage@{DOMAIN}")

API_REQUESTS_PER_MINUTE: int = env.int("API_REQUESTS_PER_MINUTE", 6000)
REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["tenants.api.authentication.BearerAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_THROTTLE_CLASSES": ["tenants.api.throttling.PerMinute"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_PARSER_CLASSES": ["tenants.api.parsing.BoundedJson"],
    "DEFAULT_PAGINATION_CLASS": "tenants.api.paging.Pages",
    "DEFAULT_FILTER_BACKENDS": ["django_filters.rest_framework.DjangoFilterBackend"],
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "tenants.api.errors.error_response",
    "URL_FORMAT_OVERRIDE": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Moorage",
    "DESCRIPTION": "Send a token as `Authorization: Bearer TOKEN`. Another tenant's object is a 404.",
    "VERSION": "1",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SERVE_INCLUDE_SCHEMA": False,
    "SERVE_AUTHENTICATION": [],
    "COMPONENT_SPLIT_REQUEST": True,
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {
        "validatorUrl": None,
        "deepLinking": True,
        "docExpansion": "none",
        "filter": True,
    },
    "POSTPROCESSING_HOOKS": ["tenants.api.errors.describe_errors"],
}

UNFOLD = {
    "SITE_TITLE": "Moorage",
    "SITE_HEADER": "Moorage",
    "SITE_SUBHEADER": "Staff",
    "SITE_SYMBOL": "anchor",
    "SITE_URL": None,
    "SHOW_HISTORY": False,  # the audit log is the history
    "DASHBOARD_CALLBACK": "portal.admin.overview.overview",
    "ACCOUNT": {"navigation": [{"title": "Sign-in and security", "link": "/accounts/security/"}]},
    "SIDEBAR": {"navigation": "portal.admin.sidebar.navigation"},
    "COLORS": {
        "primary": {
            "50": "#eff4ff",
            "100": "#dbe6ff",
            "200": "#bfd2ff",
            "300": "#93b2ff",
            "400": "#6690ff",
            "500": "#4a7dff",
            "600": "#1f5eff",
            "700": "#1749d1",
            "800": "#183da6",
            "900": "#193683",
            "950": "#142250",
        }
    },
}

CELERY_BROKER_URL = _broker.url
CELERY_BROKER_USE_SSL = _broker.tls
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_BROKER_TRANSPORT_OPTIONS = _broker.options
CELERY_IMPORTS = [
    "billing.tasks",
    "inference.tasks",
    "portal.approvals.tasks",
    "portal.notebooks.tasks",
    "portal.safekeeping.tasks",
    "scheduling.bmc_tasks",
    "scheduling.files.tasks",
    "scheduling.hardware_tasks",
    "scheduling.lending.tasks",
    "scheduling.tasks",
    "tenants.tasks",
]
CELERY_TASK_IGNORE_RESULT = True
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_WORKER_CONSUMER = "portal.consumer:Consumer"
CELERY_BEAT_SCHEDULER = "portal.clock.Clock"
CELERY_REDBEAT_REDIS_URL = REDIS_URL
CELERY_REDBEAT_REDIS_OPTIONS = {"socket_timeout": 5}
CELERY_BEAT_MAX_LOOP_INTERVAL = POLL_SECONDS
# A second beat takes over this long after the first has died.
CELERY_REDBEAT_LOCK_TIMEOUT = 5 * POLL_SECONDS
CELERY_BEAT_SCHEDULE = {
    name: {
        "task": task,
        "schedule": polls * POLL_SECONDS,
        "options": {"queue": "control", "expires": 2 * polls * POLL_SECONDS},
    }
    for name, task, polls in (
        ("tick", "scheduling.tick", 1),
        ("hardware", "scheduling.tick_hardware", 2),
        ("serving", "inference.tick", 1),
        ("notebooks", "notebooks.tick", 1),
        ("webhooks", "tenants.deliver_webhooks", 1),
        ("files", "scheduling.tick_files", 1),
        ("overlays", "scheduling.tick_overlays", 1),
        ("providers", "tenants.sweep_providers", 2),
        ("terms", "approvals.tick", 5),
        ("ledger checks", "billing.tend_ledger_checks", 30),
        ("events", "billing.record_events", 2),
        ("levels", "billing.watch_levels", 12),
        ("exports", "billing.write_exports", 12),
        ("retention", "safekeeping.apply_retention", 720),
    )
}
CELERY_BEAT_SCHEDULE["spending"] = {
    "task": "billing.count_spending",
    "schedule": SPENDING_SECONDS,
    "options": {"queue": "control", "expires": 2 * SPENDING_SECONDS},
}

LOGGING = logs.described(env.str("LOG_FORMAT", "line"), env.str("LOG_LEVEL", "WARNING"))
METRICS_TOKEN: str = env.str("METRICS_TOKEN", "")
