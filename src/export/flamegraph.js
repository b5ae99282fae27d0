"use strict";
const MARGIN = 10;
const CHARACTER = 7.25;
const svg = document.querySelector("svg");
const byId = (id) => document.getElementById(id);

// In the order of the document, so a frame comes before those that it called.
const frames = new Map();
for (const element of byId("frames").children) {
  const [title, rect, text] = element.children;
  const { left, weight, row } = element.dataset;
  const tip = title.textContent;
  const name = tip.slice(0, tip.lastIndexOf(" ("));
  frames.set(element, { element, rect, text, tip, name, left: +left, weight: +weight, row: +row });
}
const [root] = frames.values();
let focus = root;

function fitted(name, width) {
  const room = Math.floor((width - 6) / CHARACTER);
  if (name.length <= room) return name;
  return room < 3 ? "" : name.slice(0, room - 1) + "…";
}

function draw() {
  const full = svg.getBoundingClientRect().width - 2 * MARGIN;
  for (const frame of frames.values()) {
    const left = Math.max(frame.left, focus.left);
    const right = Math.min(frame.left + frame.weight, focus.left + focus.weight);
    frame.element.classList.toggle("hidden", right <= left);
    if (right <= left) continue;
    const x = MARGIN + ((left - focus.left) / focus.weight) * full;
    const width = ((right - left) / focus.weight) * full;
    frame.element.classList.toggle("above", frame.row < focus.row);
    frame.rect.setAttribute("x", x);
    frame.rect.setAttribute("width", width);
    frame.text.setAttribute("x", x + 3);
    frame.text.textContent = fitted(frame.name, width);
  }
  byId("unzoom").classList.toggle("hidden", focus === root);
}

function zoom(frame) {
  focus = frame;
  draw();
}

// A frame matches if its name holds the words as they are, or fits them as a regular expression.
function search(words) {
  let pattern = null;
  try {
    pattern = new RegExp(words);
  } catch {}
  let [matched, coveredTo] = [0, 0];
  for (const frame of frames.values()) {
    const hit = Boolean(words) && frame !== root && (frame.name.includes(words) || Boolean(pattern?.test(frame.name)));
    frame.element.classList.toggle("match", hit);
    if (hit && frame.left >= coveredTo) {
      matched += frame.weight;
      coveredTo = frame.left + frame.weight;
    }
  }
  byId("matched").textContent = words ? `Matched: ${((100 * matched) / root.weight).toFixed(1)}%` : "";
  byId("search").textContent = words ? "Reset Search" : "Search";
}

const ask = () => search(prompt("Search for a name or a regular expression") ?? "");
const frameAt = (event) => frames.get(event.target.parentNode);

byId("frames").addEventListener("click", (event) => zoom(frameAt(event)));
byId("frames").addEventListener("mouseover", (event) => (byId("details").textContent = frameAt(event).tip));
byId("frames").addEventListener("mouseout", () => (byId("details").textContent = ""));
byId("unzoom").addEventListener("click", () => zoom(root));
byId("search").addEventListener("click", () => (byId("matched").textContent ? search("") : ask()));
addEventListener("resize", draw);
addEventListener("keydown", (event) => {
  if (event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey))) {
    event.preventDefault();
    ask();
  } else if (event.key === "Escape") {
    search("");
    zoom(root);
  }
});

svg.setAttribute("width", "100%");
draw();
search(new URLSearchParams(location.search).get("s") ?? "");
