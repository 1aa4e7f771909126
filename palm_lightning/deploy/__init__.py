"""Export, the bundle's runtime, the gallery and the web app.

`bundle`, `gallery`, `verifier` and `app` import neither torch nor Lightning.
"""

from palm_lightning.deploy.bundle import Bundle, Scan
from palm_lightning.deploy.verifier import Decision, PalmVerifier

__all__ = ["Bundle", "Decision", "PalmVerifier", "Scan"]
