/** The line that says what happened. */
import { element } from "./elements.js";
import { Problem } from "./problem.js";

const SHOWN_SECONDS = 20; // so that the next person doesn't find an old "succeeded"
let timer;

export function say(text = "Type a name to enrol or verify, or press Identify.", kind = "") {
  clearTimeout(timer);
  Object.assign(element("result"), { textContent: text, className: kind });
  if (kind === "success" || kind === "failure") timer = setTimeout(say, 1000 * SHOWN_SECONDS);
}

/** A name that leaves room for the rest of its sentence. */
export function short(name) {
  const letters = [...name];
  return letters.length > 30 ? `${letters.slice(0, 29).join("")}…` : name;
}

export function sayProblem(error) {
  if (error.retry_after) countDown(Date.now() + 1000 * error.retry_after);
  else say(Problem.words(error), "retry");
}

function countDown(end) {
  const seconds = Math.ceil((end - Date.now()) / 1000);
  if (seconds <= 0) return say("You can try again now.");
  say(`Too many failed attempts. Try again in ${seconds} s.`, "retry");
  timer = setTimeout(countDown, 1000, end);
}
