"""DeepMPV+ as published (Tables 7, 8 and 10; Table 4 for the detector): means of five folds."""

_SETS = ("casia", "iitd", "polyu", "tcd", "mpd")
_RANK1 = {"mbfn": (98.11, 99.19, 99.97, 99.81, 98.06), "ir50": (98.91, 99.85, 100.0, 99.90, 99.18)}
_EER = {"mbfn": (0.85, 0.74, 0.19, 0.34, 1.28), "ir50": (0.59, 0.47, 0.08, 0.21, 0.81)}

#: Percentages by recipe, keyed as the final summary's rows are.
PUBLISHED: dict[str, dict[str, float]] = {
    f"{network}_{name}": {"EER": _EER[network][index], "rank-1": _RANK1[network][index]}
    for network in _EER
    for index, name in enumerate(_SETS)
}
PUBLISHED["mbfn_mpd"]["TAR at FAR 1e-4"] = 89.53
PUBLISHED["ir50_mpd"]["TAR at FAR 1e-4"] = 94.20
PUBLISHED["siamese_mpd"] = {"EER": 3.03, "rank-1": 78.53, "TAR at FAR 1e-4": 15.56}
PUBLISHED["yolo_mpd"] = {"mAP": 99.35}
