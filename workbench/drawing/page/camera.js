// Which part of the picture shows, and the gestures that change it.

const MIN_ZOOM = 0.002;
const MAX_ZOOM = 4;
const READABLE_ZOOM = 0.8;
const LEAST_LEGIBLE_ZOOM = 0.5;
const NATURAL_ZOOM = 1.15;
const MARGIN = 24;
const DRAG_DISTANCE = 6;

const camera = { x: 0, y: 0, zoom: 1 };
const canvas = byId("canvas");

function moveCamera(change) {
  Object.assign(camera, change);
  byId("scene").setAttribute(
    "transform",
    `translate(${camera.x} ${camera.y}) scale(${camera.zoom})`,
  );
}

const pan = (dx, dy) => moveCamera({ x: camera.x + dx, y: camera.y + dy });

/** Zoom about a point of the canvas, which stays where it is. */
function zoomBy(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const zoom = clamp(camera.zoom * factor, MIN_ZOOM, MAX_ZOOM);
  const ratio = zoom / camera.zoom;
  moveCamera({ zoom, x: x - (x - camera.x) * ratio, y: y - (y - camera.y) * ratio });
}

function zoomToFit({ width, height }) {
  return Math.min(
    NATURAL_ZOOM,
    canvas.clientWidth / (width + MARGIN),
    canvas.clientHeight / (height + MARGIN),
  );
}

function centreOn({ x, y, width, height }, zoom) {
  moveCamera({
    zoom,
    x: canvas.clientWidth / 2 - (x + width / 2) * zoom,
    y: canvas.clientHeight / 2 - (y + height / 2) * zoom,
  });
}

const fitAll = () => centreOn(scene.boxes.get(root), zoomToFit(scene.boxes.get(root)));

/** Show all of an item if it is legible so, and otherwise the place at which it begins. */
function lookAt(item) {
  const bounds = scene.boxes.get(item);
  const zoom = zoomToFit(bounds);
  if (zoom >= LEAST_LEGIBLE_ZOOM || !item.children.length) return centreOn(bounds, zoom);
  centreOn(busiestStart(item), READABLE_ZOOM);
}

/** Of the views that have an input or a topmost box at their top, the one with the most boxes. */
function busiestStart(scope) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map(
    (size) => size / READABLE_ZOOM,
  );
  const outer = scene.boxes.get(scope);
  const shown = [...scene.boxes.keys()].filter(
    (item) => !view.open.has(item) && ancestorsOf(item).includes(scope),
  );
  const boxes = shown.map((item) => scene.boxes.get(item));
  const inputs = boxes.filter(
    (_, index) => shown[index].role === "input" && !shown[index].sideline,
  );
  const top = least(boxes.map((box) => box.y));
  const starts = inputs.length ? inputs : boxes.filter((box) => box.y === top);
  const within = (wanted, first, slack) =>
    slack > 0 ? clamp(wanted, first, first + slack) : first + slack / 2;
  const views = starts.flatMap((start) =>
    [0.5, 0.15, 0.85].map((share) => {
      const x = within(start.x + start.width / 2 - width * share, outer.x, outer.width - width);
      const y = within(start.y - 3 * MARGIN, outer.y, outer.height - height) - MARGIN / 2;
      return { x, y, width, height };
    }),
  );
  const counts = views.map((each) => boxes.filter((box) => contains(each, box)).length);
  return views[counts.indexOf(most(counts))] ?? outer;
}

function contains(outer, inner) {
  const [x, y] = [inner.x - outer.x, inner.y - outer.y];
  return x >= 0 && y >= 0 && x + inner.width <= outer.width && y + inner.height <= outer.height;
}

/** Move just far enough that an item shows. Of a large one, that is its top. */
function keepInView(item) {
  const { x, y, width, height } = scene.boxes.get(item);
  const shift = (start, size, room) => {
    const [early, late] = [MARGIN - start, room - 2 * MARGIN - start - size];
    return clamp(0, Math.min(early, late), Math.max(early, late));
  };
  const shownHeight = Math.min(height * camera.zoom, canvas.clientHeight / 2);
  pan(
    shift(camera.x + x * camera.zoom, width * camera.zoom, canvas.clientWidth),
    shift(camera.y + y * camera.zoom, shownHeight, canvas.clientHeight),
  );
}

/** One pointer drags, two pinch, and a press that does not travel is a tap on its target. */
function watchGestures(onTap) {
  const pointers = new Map();
  let press = null;
  const pointOf = (event) => {
    const { left, top } = canvas.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  };
  const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    pointers.set(event.pointerId, pointOf(event));
    press = pointers.size === 1 ? { target: event.target, ...pointOf(event) } : null;
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const [before, now] = [pointers.get(event.pointerId), pointOf(event)];
    if (!before || (press && distance(press, now) < DRAG_DISTANCE)) return;
    press = null;
    const other = [...pointers.values()].find((point) => point !== before);
    pointers.set(event.pointerId, now);
    pan((now.x - before.x) / pointers.size, (now.y - before.y) / pointers.size);
    if (other)
      zoomBy(
        distance(now, other) / (distance(before, other) || 1),
        (now.x + other.x) / 2,
        (now.y + other.y) / 2,
      );
  });
  canvas.addEventListener("pointerup", (event) => {
    if (pointers.delete(event.pointerId) && press) onTap(press.target);
  });
  canvas.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  canvas.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      if (!event.ctrlKey && !event.metaKey) return pan(-event.deltaX, -event.deltaY);
      const { x, y } = pointOf(event);
      zoomBy(Math.exp(-clamp(event.deltaY, -30, 30) / 100), x, y);
    },
    { passive: false },
  );
}
