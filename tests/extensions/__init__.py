"""Additions to Shoal that change none of its code."""
