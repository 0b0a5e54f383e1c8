"""Backends, which run a `Program` on a device."""
