"""Augmentation of whole batches on the training device, with parameters drawn per sample.

Operations that share a name with torchvision's mean the same.
"""

from palm_lightning.data.augment.camera import Bend, Defocus, Shading
from palm_lightning.data.augment.colour import ColorJitter, GaussianNoise, RandomGrayscale
from palm_lightning.data.augment.crops import RandomAffine, RandomCrop, RandomHorizontalFlip, RandomResizedCrop, Resize
from palm_lightning.data.augment.draws import Augmentation, Draws

__all__ = [
    "Augmentation",
    "Bend",
    "ColorJitter",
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
]
