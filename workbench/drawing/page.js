// The page: moving about, opening scopes, search and details. Names are only ever set as text.
"use strict";

const FIRST_BOXES = 80;
const MAX_MATCHES = 100;
const READABLE_ZOOM = 0.7;

const byId = id => document.getElementById(id);
const view = new View(JSON.parse(byId("data").textContent));
const [root] = view.items;
const canvas = byId("canvas"), scene = byId("scene");
const camera = { x: 0, y: 0, zoom: 1 };
let selected = null;

function move(change) {
  Object.assign(camera, change);
  scene.setAttribute("transform", `translate(${camera.x} ${camera.y}) scale(${camera.zoom})`);
}

function redraw() {
  scene.innerHTML = view.picture();
  scene.querySelector(`[data-id="${selected?.id}"]`)?.classList.add("selected");
}

// Centre an item. One that is too large at `leastZoom` shows its top.
function lookAt(item, leastZoom) {
  const { x, y, width, height } = view.bounds(item), frame = canvas.getBoundingClientRect();
  const zoom = Math.max(leastZoom, Math.min(1.2, frame.width / width, frame.height / height));
  const top = Math.max(0, (frame.height - height * zoom) / 2);
  const first = item.isOpen && width * zoom > frame.width + 1 && firstInside(item);
  const across = first ? view.bounds(first) : { x, width };
  move({ zoom, x: frame.width / 2 - (across.x + across.width / 2) * zoom, y: top - y * zoom });
}

// Where to start reading a scope: at an input, or else at its highest box.
function firstInside(scope) {
  const height = child => view.bounds(child).y - (child.role === "input" ? 1e9 : 0);
  const first = scope.children.reduce((a, b) => (height(b) < height(a) ? b : a));
  return first.isOpen ? firstInside(first) : first;
}

// The scope stays where it is on the screen, and the rest makes room.
function toggle(item) {
  const before = view.bounds(item), wasVisible = camera.y + before.y * camera.zoom >= 0;
  view.setOpen(item, !item.isOpen);
  const after = view.bounds(item);
  const dx = after.x + after.width / 2 - before.x - before.width / 2;
  move({ x: camera.x - dx * camera.zoom, y: camera.y - (after.y - before.y) * camera.zoom });
  if (!wasVisible && !item.isOpen) lookAt(item, camera.zoom);
  redraw();
}

function reveal(item) {
  item.path.forEach(id => view.setOpen(view.items[id], true));
  select(item);
  lookAt(item, READABLE_ZOOM);
}

function element(tag, ...contents) {
  const made = document.createElement(tag);
  made.append(...contents);
  return made;
}

function linkTo(item, text) {
  const button = element("button", text);
  return Object.assign(button, { className: "link", onclick: () => reveal(item) });
}

const functionOf = item => item.path.map(id => view.items[id]).find(x => x.role === "function");

function neighbour(item, tensorName) {
  const name = tensorName.replace(/:\d+$/, ""), home = functionOf(item);
  const found = view.items.find(x => x.type && x.name === name && functionOf(x) === home);
  return found ? linkTo(found, tensorName) : tensorName;
}

function select(item) {
  selected = item;
  redraw();
  const section = (title, rows) =>
    rows.length ? [element("h2", title), ...rows.map(row => element("p", ...row))] : [];
  const small = text => element("small", text);
  const readers = view.items.filter(x => x.type && functionOf(x) === functionOf(item) &&
    x.inputs.some(([, name]) => name.replace(/:\d+$/, "") === item.name));
  byId("details").replaceChildren(...(item.type === undefined ? [] : [
    ...section(item.type, [[item.name]]),
    ...section("Calls", (item.calls || []).map(id => [linkTo(view.items[id], view.items[id].name)])),
    ...section("Inputs", item.inputs.map(([label, name, type]) =>
      [small(`${label} `), neighbour(item, name), element("br"), small(type)])),
    ...section("Outputs", item.outputs.map((type, index) => [small(`${index} `), type])),
    ...section("Read by", readers.slice(0, MAX_MATCHES).map(x => [linkTo(x, x.name)])),
    ...section("Attributes", item.attrs.map(([name, value]) => [small(`${name} `), value])),
  ]));
}

// A constant is found through the node that shows it.
function matching(text) {
  const has = name => name.toLowerCase().includes(text.toLowerCase());
  const direct = view.items.filter(x => x.name && (has(x.name) || has(x.type || "")));
  const named = new Set(view.items.map(x => x.name)), seen = new Set(direct);
  const isHidden = name => has(name) && !named.has(name.replace(/:\d+$/, ""));
  const readers = view.items.filter(x => !seen.has(x) && x.inputs?.some(row => isHidden(row[1])));
  return [...direct.filter(x => x.name === text), ...direct.filter(x => x.name !== text), ...readers];
}

byId("search").oninput = ({ target }) => {
  const found = target.value ? matching(target.value) : [];
  const rows = found.slice(0, MAX_MATCHES).map(item => {
    const home = item.type && functionOf(item);
    const about = ` ${item.type || item.role}${home ? ` in ${home.name}` : ""}`;
    return element("p", linkTo(item, item.name), element("small", about));
  });
  const heading = element("h2", `${found.length} match${found.length === 1 ? "" : "es"}`);
  byId("matches").replaceChildren(...(target.value ? [heading, ...rows] : []));
};
byId("search").onkeydown = ({ key }) => {
  if (key === "Enter") byId("matches").querySelector("button")?.click();
};
byId("fit").onclick = () => lookAt(root, 0);
byId("collapse").onclick = () => {
  view.items.forEach(item => view.setOpen(item, false));
  redraw();
  lookAt(root, READABLE_ZOOM);
};

let dragged = 0;
canvas.onpointerdown = () => (dragged = 0);
canvas.onpointermove = ({ buttons, movementX, movementY }) => {
  if (!buttons) return;
  dragged += Math.abs(movementX) + Math.abs(movementY);
  move({ x: camera.x + movementX, y: camera.y + movementY });
};
canvas.onclick = ({ target }) => {
  const item = view.items[target.closest("[data-id]")?.dataset.id];
  if (item && dragged < 5) (item.type === undefined ? toggle : select)(item);
};
canvas.addEventListener("wheel", event => {
  event.preventDefault();
  if (!event.ctrlKey && !event.metaKey) {
    return move({ x: camera.x - event.deltaX, y: camera.y - event.deltaY });
  }
  const step = Math.exp(-Math.max(-30, Math.min(30, event.deltaY)) / 100);
  const zoom = Math.max(0.01, Math.min(4, camera.zoom * step)), ratio = zoom / camera.zoom;
  const { clientX: x, clientY: y } = event;
  move({ zoom, x: x - (x - camera.x) * ratio, y: y - (y - camera.y) * ratio });
}, { passive: false });

view.openUpTo(FIRST_BOXES);
redraw();
// In a notebook the frame may have no size yet.
const sizing = new ResizeObserver(() => {
  if (!canvas.getBoundingClientRect().width) return;
  sizing.disconnect();
  lookAt(root, READABLE_ZOOM);
});
sizing.observe(document.body);
