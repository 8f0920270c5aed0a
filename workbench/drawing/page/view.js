// What is open and selected, the actions that change it, and the history of those views.

const view = { open: new Set(), selected: null };

/** The views that Back and Forward lead to. The browser's history holds their positions. */
const visited = { views: [], position: 0, session: performance.timeOrigin };

function show(open, selected) {
  if (open !== view.open) drawScene(open);
  Object.assign(view, { open, selected });
  highlight(selected);
  const hadFocus =
    byId("details").contains(document.activeElement) ||
    byId("overview").contains(document.activeElement);
  byId("details").replaceChildren(...(selected ? detailsOf(selected) : []));
  byId("overview").hidden = Boolean(selected);
  if (hadFocus) canvas.focus(); // The link that had it is gone.
}

/** Make a change that Back undoes. */
function navigate(change) {
  visited.views.splice(visited.position, Infinity, { ...view, camera: { ...camera } });
  change();
  visited.position += 1;
  history.pushState({ position: visited.position, session: visited.session }, "");
  byId("back").disabled = false;
}

function watchHistory() {
  history.replaceState({ position: 0, session: visited.session }, "");
  addEventListener("popstate", ({ state }) => {
    if (state?.session !== visited.session) return; // It is from before a reload.
    visited.views[visited.position] = { ...view, camera: { ...camera } };
    visited.position = state.position;
    const earlier = visited.views[state.position];
    show(earlier.open, earlier.selected);
    moveCamera(earlier.camera);
    byId("back").disabled = !state.position;
  });
}

function goBack() {
  if (visited.position) history.back();
}

function showFirstView() {
  show(new Set(outline.open.map((id) => items[id])), null);
  lookAt(root);
}

function select(item) {
  if (item !== view.selected) navigate(() => show(view.open, item));
}

/** Open the scopes around an item, and the item itself, and go there. */
function reveal(item) {
  navigate(() => {
    const inner = item.children.length ? [item] : [];
    show(new Set([...view.open, ...ancestorsOf(item.box), ...inner]), item);
    lookAt(item.box);
  });
}

/** Open or close a scope. Its top stays where it is on the screen, and the rest makes room. */
function toggle(scope) {
  navigate(() => {
    const before = scene.boxes.get(scope);
    const open = new Set(view.open);
    if (!open.delete(scope)) open.add(scope);
    show(open, scope);
    const after = scene.boxes.get(scope);
    const dx = after.x + after.width / 2 - before.x - before.width / 2;
    pan(-dx * camera.zoom, (before.y - after.y) * camera.zoom);
    const isTooWide = after.width * camera.zoom > canvas.clientWidth;
    (isTooWide && open.has(scope) ? lookAt : keepInView)(scope);
  });
}

/** What a click on an item does, and Enter. */
const activate = (item) => (item.children.length ? toggle : select)(item);
