/** The list of enrolled palms, each with its own button to delete it. */
import { backend } from "./backend.js";
import { element, setText } from "./elements.js";

function entry({ name, hand, outdated }) {
  const palm = hand === "unspecified" ? `${name}, hand not given` : `${name}, ${hand} hand`;
  const label = document.createElement("span");
  label.textContent = outdated ? `${palm}. The model has changed, so enrol it again.` : palm;
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: "Delete" });
  button.ariaLabel = `Delete ${palm}`;
  button.onclick = () => confirm(`Delete ${palm}?`) && backend.remove(name, hand).then(refresh, fail);
  const row = Object.assign(document.createElement("li"), { className: "row" });
  row.append(label, button);
  return row;
}

const fail = (error) => setText("count", error.message);

async function refresh() {
  const search = element("search").value;
  try {
    const { palms, total } = await backend.list({ search });
    if (search !== element("search").value) return;
    element("entries").replaceChildren(...palms.map(entry));
    const rest = total > palms.length ? ` Type a name to find those after the first ${palms.length}.` : "";
    setText("count", `${total || "No"} ${total === 1 ? "palm" : "palms"}.${rest}`);
  } catch (error) {
    fail(error);
  }
}

export function setUpPalms(onClose) {
  element("list").onclick = () => {
    element("entries").replaceChildren();
    setText("count", "Loading…");
    element("palms").showModal();
    refresh();
  };
  element("search").oninput = refresh;
  element("close").onclick = () => element("palms").close();
  element("palms").onclose = onClose;
}
