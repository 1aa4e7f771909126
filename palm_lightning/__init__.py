"""Palmprint verification for smartphones."""
