"""The frame of the staff's admin: which models it has, its sidebar and its front page."""

from importlib import import_module

from allauth.account.models import EmailAddress
from allauth.mfa.models import Authenticator
from django.contrib import admin
from django.contrib.auth.models import Group

# Editing these would change who can sign in and what they may do, without an action or an audit entry.
import_module("allauth.account.admin")
import_module("allauth.mfa.admin")
import_module("django.contrib.auth.admin")
admin.site.unregister([Authenticator, EmailAddress, Group])

import_module("portal.approvals.admin")
import_module("portal.notebooks.admin")
import_module("portal.safekeeping.admin")
