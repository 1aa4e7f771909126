"""MediaPipe Hands as a server, for an environment of its own: `pip install mediapipe==0.10.21`.

It reads one photo's path a line, and answers with its 21 landmarks in pixels, or null.
"""

import json
import sys

import cv2
from mediapipe.python.solutions.hands import Hands

if __name__ == "__main__":
    with Hands(static_image_mode=True, max_num_hands=1) as hands:
        for line in sys.stdin:
            pixels = cv2.imread(line.rstrip("\n"), cv2.IMREAD_COLOR_RGB)
            assert pixels is not None
            found, (height, width) = hands.process(pixels).multi_hand_landmarks, pixels.shape[:2]
            points = found and [[point.x * width - 0.5, point.y * height - 0.5] for point in found[0].landmark]
            print(json.dumps(points), flush=True)
