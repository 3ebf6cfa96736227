"""Redfish: `wire` carries requests, `visit` logs in, `survey` and `reading` read, `commands` changes."""
