export const element = (id) => document.getElementById(id);

/** Leaves an unchanged text alone, or a screen reader would say it again. */
export function setText(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
