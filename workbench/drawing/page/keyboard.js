// Moving through the graph with keys.

const PAN_STEP = 80;
const ZOOM_STEP = 1.3;
const ARROWS = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] };

/** The boxes that the last step along an edge could have led to. Left and right choose among them. */
let choices = [];

const centreOf = (item) => scene.boxes.get(item).x + scene.boxes.get(item).width / 2;
const fromLeft = (list) => unique(list).sort((a, b) => centreOf(a) - centreOf(b) || a.id - b.id);
const topmost = (list) =>
  list.reduce((a, b) => (scene.boxes.get(b).y < scene.boxes.get(a).y ? b : a), list[0]);

function stepAlongEdge(item, isDown) {
  if (isDown && view.open.has(item)) {
    choices = [];
    return topmost(item.children);
  }
  const ends = edgesAcross(item, isDown).map((edge) =>
    shownFor(isDown ? edge.target : edge.source),
  );
  if (!ends.length) return !isDown && item.parent !== root ? item.parent : null;
  choices = fromLeft(ends);
  return topmost(choices);
}

/** Without a choice of edges, it goes through the scope's members in reading order. */
function stepSideways(item, direction) {
  const inReadingOrder = () =>
    fromLeft(item.parent.children).sort((a, b) => scene.boxes.get(a).y - scene.boxes.get(b).y);
  const list = choices.length > 1 && choices.includes(item) ? choices : inReadingOrder();
  return list.at((list.indexOf(item) + direction) % list.length);
}

function nextBox([dx, dy]) {
  if (!view.selected) {
    const inputs = root.children.filter((item) => item.role === "input");
    return topmost(inputs.length ? inputs : root.children);
  }
  const item = shownFor(view.selected);
  choices = choices.filter((choice) => scene.boxes.has(choice));
  return dy ? stepAlongEdge(item, dy > 0) : stepSideways(item, dx);
}

function pressArrow({ key, shiftKey, repeat }) {
  if (shiftKey) return pan(-PAN_STEP * ARROWS[key][0], -PAN_STEP * ARROWS[key][1]);
  const next = nextBox(ARROWS[key]);
  if (!next) return;
  if (repeat)
    show(view.open, next); // A key that is held would flood the history.
  else select(next);
  keepInView(next);
}

function selectOuterScope() {
  const outer = view.selected && shownFor(view.selected).parent;
  select(outer === root ? null : outer);
  if (view.selected) keepInView(view.selected);
}

function watchKeys() {
  const actions = {
    ...Object.fromEntries(Object.keys(ARROWS).map((key) => [key, pressArrow])),
    Enter: () => view.selected && activate(view.selected),
    Escape: selectOuterScope,
    Backspace: goBack,
    "+": () => zoomBy(ZOOM_STEP),
    "=": () => zoomBy(ZOOM_STEP),
    "-": () => zoomBy(1 / ZOOM_STEP),
    0: fitAll,
    "/": () => {
      byId("search").focus();
      byId("search").select();
    },
  };
  addEventListener("keydown", (event) => {
    const tag = /** @type {Element} */ (event.target).localName;
    const isForControl =
      ["input", "select"].includes(tag) ||
      (event.key === "Enter" && ["button", "summary"].includes(tag));
    if (isForControl || event.ctrlKey || event.metaKey || event.altKey || !actions[event.key])
      return;
    event.preventDefault();
    actions[event.key](event);
  });
}
