"""Why a scan can fail. Scripts and apps rely on the codes, so none ever changes."""

#: Each code's problem, and one sentence of advice.
REASONS = {
    "no_hand": (
        "no palm was found",
        "Hold one open palm towards the camera, so that it fills about half of the photo.",
    ),
    "back_of_hand": ("this is the back of a hand", "Turn your palm towards the camera."),
    "not_open": ("the hand is closed", "Open your hand."),
    "too_far": ("the palm is too small in the photo", "Move your hand closer to the camera."),
    "too_close": ("the palm is so near that much of it is outside the photo", "Move your hand away from the camera."),
    "cut_off": ("too much of the palm is outside the photo", "Move your palm to the middle of the photo."),
    "no_gaps": ("the gaps between the fingers can't be seen", "Spread your fingers in front of a plain background."),
    "dark": ("the photo is too dark", "Move to where more light falls on your palm."),
    "overexposed": ("the photo is overexposed", "Turn off the flash, or move out of direct light."),
    "blurred": ("the photo is blurred", "Hold still, and let the camera focus."),
    "patterned": ("a pattern covers the palm", "Show bare skin in even light."),
    "shadowed": ("a shadow's edge crosses the palm", "Move to even light."),
    "repeated": ("this photo was given already", "Move your hand a little, and take another photo."),
}
#: What each `status` of a bundle's locate graph means. Bundles store the numbers, so new ones go at the end.
STATUSES = ("found", "no_hand", "cut_off", "back_of_hand", "not_open", "too_close", "too_far")
#: The same for the `flaw` of the two graphs that check a photo's quality.
FLAWS = (None, "dark", "overexposed", "blurred", "patterned", "shadowed", "too_far")
