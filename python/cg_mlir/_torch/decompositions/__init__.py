"""Restates the ops that the compiler lacks as ones that it has."""
