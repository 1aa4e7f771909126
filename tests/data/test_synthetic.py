import numpy as np
import torch

from palm_lightning.data.synthetic.hands import render_hand
from palm_lightning.data.synthetic.palms import render_palm
from palm_lightning.geometry import Roi, depth, frame_of
from palm_lightning.matchers.codes import Bocv


def test_identities_are_stable_and_shots_differ():
    rois = np.stack([render_palm(0, person, 0, shot) for person in range(12) for shot in range(2)])
    assert np.array_equal(rois[3], render_palm(0, 1, 0, 1))
    codes = Bocv().encode(torch.from_numpy(rois).permute(0, 3, 1, 2) / 255)
    scores = Bocv().score(codes[::2], codes[1::2])
    others = scores[~torch.eye(12, dtype=torch.bool)]
    assert scores.diagonal().mean() > others.mean() + 3 * others.std()
    assert scores.max() < 0.9


def test_hands_are_in_view_with_the_palm_on_the_right_side_of_ab():
    photos = [render_hand(0, person, person % 2, 0) for person in range(40)]
    shown = [(pixels, torch.from_numpy(gaps)) for pixels, gaps in photos if np.isfinite(gaps).all()]
    assert 28 < len(shown) < 40
    for pixels, gaps in shown:
        assert depth(frame_of(gaps), gaps[1]) < 0
        assert Roi().visible_share(frame_of(gaps), torch.tensor(pixels.shape[1::-1])) > 0.8
