"""Replays a trace on a model of a fleet, through the real placement code. Pure: no Django."""
