/** Draws the palm over the camera's picture. */
import { element } from "./elements.js";

export function clearPalm() {
  element("overlay").width = 0;
}

export function drawPalm({ corners, frame, flaw }, size) {
  const canvas = Object.assign(element("overlay"), size); // which also clears it
  const pen = Object.assign(canvas.getContext("2d"), { lineWidth: size.width / 130, lineJoin: "round" });
  pen.strokeStyle = flaw ? "#ffd23e" : "#3ee07f";
  for (const points of [corners, frame]) {
    pen.beginPath();
    for (const [x, y] of points) pen.lineTo(x, y);
    pen.closePath();
    pen.stroke();
  }
}
