// The picture of the scopes that are open. Its elements are those that svg.py writes.

const LINE_HEIGHT = 13;

const scene = {
  /** For each item that shows: its element, and its place in the whole picture. */
  boxes: new Map(),
  /** Each path, with the edges that it stands for. */
  paths: new Map(),
};

function drawScene(open) {
  scene.boxes.clear();
  scene.paths.clear();
  const frame = frameOf(root, open);
  scene.boxes.set(root, { x: 0, y: 0, width: frame.width, height: frame.height });
  byId("scene").replaceChildren(contentsOf(root, frame));
}

function frameOf(item, open) {
  if (!open.has(item)) return { width: item.width, height: 9 + LINE_HEIGHT * item.lines.length };
  return place(
    item.layout,
    item.children.map((child) => frameOf(child, open)),
    item.width,
  );
}

function contentsOf(scope, frame) {
  const contents = document.createDocumentFragment();
  const origin = scene.boxes.get(scope);
  scope.layout.links.forEach((link) => contents.append(...pathsOf(frame, link)));
  scope.children.forEach((child, slot) => {
    const inner = frame.boxes[slot];
    const { width, height } = inner;
    const [left, top] = [frame.x[slot] - width / 2, frame.top[slot]];
    const element = boxOf(child, inner);
    scene.boxes.set(child, { element, x: origin.x + left, y: origin.y + top, width, height });
    const group = svg(
      "g",
      { transform: `translate(${Math.round(left)} ${Math.round(top)})` },
      element,
    );
    if (inner.x) {
      group.append(contentsOf(child, inner));
    } else if (child.caption) {
      group.append(
        svg("text", { class: "caption", x: width / 2 + 5, y: height + 11 }, child.caption),
      );
    }
    contents.append(group);
  });
  return contents;
}

/** Strands coincide where their ends are closed, and then make one path. */
function pathsOf(frame, [kind, route, strands]) {
  const end = frame.boxes[route.at(-1)];
  const arrow = end && !end.x ? { "marker-end": "url(#arrow)" } : {};
  const paths = new Map();
  for (const [startPort, endPort, ...ids] of strands) {
    const d = pathOf(frame, route, startPort, endPort);
    paths.set(d, (paths.get(d) ?? []).concat(ids));
  }
  return [...paths].map(([d, ids]) => {
    const path = svg("path", { class: `edge ${kind}`, d, ...arrow });
    scene.paths.set(
      path,
      ids.map((id) => edges[id]),
    );
    return path;
  });
}

function boxOf(item, frame) {
  const [width, height] = [frame.width, frame.height].map(Math.round);
  const box = svg(
    "g",
    { class: frame.x ? `${item.classes} open` : item.classes, "data-id": item.id },
    svg("title", {}, titleOf(item)),
    svg("rect", { width, height, rx: 6 }),
  );
  if (frame.x) {
    // Only this bar takes clicks, so a click that misses a node closes nothing.
    box.append(svg("rect", { class: "handle", width, height: HEADER, rx: 6 }));
    box.append(svg("text", { class: "major", x: PADDING, y: HEADER - 9 }, item.lines[0]));
    return box;
  }
  item.lines.forEach((line, row) => {
    box.append(
      svg(
        "text",
        { class: row ? "minor" : "major", x: width / 2, y: 15 + LINE_HEIGHT * row },
        line,
      ),
    );
  });
  return box;
}

/** The box that stands for an item: its own, or that of the closed scope that hides it. */
function shownFor(item) {
  let shown = item.box;
  while (!scene.boxes.has(shown)) shown = shown.parent;
  return shown;
}

/** Mark the selected item, its edges, and the nodes that use it. */
function highlight(item) {
  for (const element of byId("scene").querySelectorAll(".selected, .related")) {
    element.classList.remove("selected", "related");
  }
  if (!item) return;
  const own = new Set([...edgesAcross(item.box, false), ...edgesAcross(item.box, true)]);
  for (const [path, carried] of scene.paths) {
    if (carried.some((edge) => own.has(edge))) path.classList.add("related");
  }
  for (const { user } of usersOf(item))
    scene.boxes.get(shownFor(user)).element.classList.add("related");
  scene.boxes.get(shownFor(item)).element.classList.add("selected");
}
