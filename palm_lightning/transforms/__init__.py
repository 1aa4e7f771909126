"""Augmentation of whole batches on the training device, with parameters drawn per sample.

Those that share a name with torchvision's do the same, on square images. Their docstrings say where an argument
differs.
"""

from palm_lightning.transforms.camera import Bend, Defocus, Shading
from palm_lightning.transforms.colour import ColorJitter, ColourCast, GaussianNoise, RandomGrayscale
from palm_lightning.transforms.crops import RandomAffine, RandomCrop, RandomHorizontalFlip, RandomResizedCrop, Resize
from palm_lightning.transforms.draws import Augmentation, Draws
from palm_lightning.transforms.views import Views

__all__ = [
    "Augmentation",
    "Bend",
    "ColorJitter",
    "ColourCast",
    "Defocus",
    "Draws",
    "GaussianNoise",
    "RandomAffine",
    "RandomCrop",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "Resize",
    "Shading",
    "Views",
]
