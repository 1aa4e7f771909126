"""Verifying with a bundle: its runtime, the gallery and the web app. Only `export` imports torch."""

from palm_lightning.deploy.bundle import Bundle, Scan
from palm_lightning.deploy.decisions import Decision, PalmVerifier

__all__ = ["Bundle", "Decision", "PalmVerifier", "Scan"]
