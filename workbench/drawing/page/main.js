// Start the page. The scripts share one scope, and this one comes last.

function tap(target) {
  const box = target.closest("[data-id]");
  if (box) activate(items[box.dataset.id]);
}

byId("back").onclick = goBack;
byId("zoom-in").onclick = () => zoomBy(ZOOM_STEP);
byId("zoom-out").onclick = () => zoomBy(1 / ZOOM_STEP);
byId("fit").onclick = fitAll;
byId("reset").onclick = () => navigate(showFirstView);
byId("home").onclick = () => select(null);
byId("colours").onchange = () => setColours(byId("colours").value);
byId("colours").hidden = !root.backend;

setColours(root.backend ? "by-time" : "by-op");
showOverview();
showFirstView();
watchGestures(tap);
watchKeys();
watchSearch();
watchHistory();

// In a notebook, the frame may have no size yet.
const sizing = new ResizeObserver(() => {
  if (!canvas.clientWidth) return;
  sizing.disconnect();
  lookAt(root);
});
sizing.observe(document.body);
