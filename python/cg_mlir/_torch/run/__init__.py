"""Compiles a variant for a call's arguments, keeps it, and launches it."""
