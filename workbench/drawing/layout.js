// Lays an outline out, and writes it as SVG. It uses no DOM, so it also runs outside a browser.
//
// Each open scope is laid out by itself, as one box among its siblings. That keeps every problem
// small, and lets a layout be reused. An edge crosses a scope's border at a port.
"use strict";

const PADDING = 12;
const HEADER = 26;
const MAX_PORTS = 8;
const MAX_EDGES = 240;
const MAX_CHARACTERS = 34;

const escaped = text => text.replace(/[&<>"']/g, x => `&#${x.charCodeAt(0)};`);
const rounded = number => Math.round(number * 10) / 10;

function shortened(text) {
  const characters = [...text];
  if (characters.length <= MAX_CHARACTERS) return text;
  return "\u2026" + characters.slice(1 - MAX_CHARACTERS).join("");
}

class View {
  constructor({ items, edges }) {
    this.items = items;
    items.forEach((item, id) => {
      Object.assign(item, { id, children: [], within: [], entering: [], leaving: [] });
      item.path = id ? [...items[item.parent].path, id] : [0];
      if (id) items[item.parent].children.push(item);
    });
    items[0].isOpen = true;
    edges.forEach(edge => this.addEdge(...edge));
  }

  // Tell each scope that an edge touches which of its children the edge is at.
  addEdge(source, target, index, label, isBack) {
    const from = this.items[source].path, to = this.items[target].path;
    if (source === target) return;
    let depth = 1;
    while (from[depth] === to[depth]) depth++;
    const edge = { tensor: `${source}:${index}`, label, isBack, isControl: index < 0 };
    this.items[from[depth - 1]].within.push({ ...edge, from: from[depth], to: to[depth] });
    for (let i = depth; i < from.length - 1; i++) {
      this.items[from[i]].leaving.push({ ...edge, from: from[i + 1] });
    }
    for (let i = depth; i < to.length - 1; i++) {
      this.items[to[i]].entering.push({ ...edge, to: to[i + 1] });
    }
  }

  // Open scopes, a level at a time, while the number of boxes stays within the budget.
  openUpTo(budget) {
    let shown = this.items[0].children.length;
    const main = this.items[0].children.filter(item => item.role !== "library");
    const library = this.items[0].children.filter(item => item.role === "library");
    for (let level of [main, library.filter(item => item.count < budget / 4)]) {
      while ((level = level.filter(item => item.children.length)).length) {
        const next = level.flatMap(item => item.children);
        if (shown + next.length > budget) break;
        shown += next.length;
        level.forEach(item => this.setOpen(item, true));
        level = next;
      }
    }
  }

  setOpen(item, isOpen) {
    if (!item.id || !item.children.length || !!item.isOpen === isOpen) return;
    item.isOpen = isOpen;
    item.path.forEach(id => (this.items[id].box = null));
  }

  lines(item) {
    if (item.type === undefined) return [item.label, `${item.count} node${item.count === 1 ? "" : "s"}`];
    return [item.type, item.label, item.weights].filter(Boolean);
  }

  boxOf(item) {
    if (!item.box && item.isOpen) item.box = this.arranged(item);
    if (!item.box) {
      const lines = this.lines(item).map(shortened);
      const widths = lines.map((line, row) => line.length * (row ? 6.1 : 7.6));
      item.box = { width: Math.max(50, ...widths) + 22, height: 10 + 14 * lines.length, ports: {} };
    }
    return item.box;
  }

  // The edges to draw inside a scope. Those that would coincide are one.
  linksIn(scope) {
    const links = new Map();
    const portAt = (id, key) => (key in this.boxOf(this.items[id]).ports ? key : "");
    const add = (edge, from, to) => {
      const start = edge.from ? portAt(from, `out ${edge.tensor}`) : "";
      const end = edge.to ? portAt(to, `in ${edge.tensor}`) : "";
      const isBack = edge.isBack && !!edge.from && !!edge.to;
      const key = [from, to, start, end, isBack].join();
      const ends = (isBack ? [to, from] : [from, to]).map(String); // A loop should read downwards.
      if (!links.has(key)) links.set(key, { key, from, to, start, end, ends, tensors: new Map() });
      if (!edge.isControl) links.get(key).tensors.set(edge.tensor, edge.from && edge.to && edge.label);
    };
    const areFew = edges => new Set(edges.map(edge => edge.tensor)).size <= MAX_PORTS;
    scope.within.forEach(edge => add(edge, edge.from, edge.to));
    if (areFew(scope.entering)) scope.entering.forEach(x => add(x, `in ${x.tensor}`, x.to));
    if (areFew(scope.leaving)) scope.leaving.forEach(x => add(x, x.from, `out ${x.tensor}`));
    for (const link of links.values()) {
      const [first] = link.tensors.values();
      link.label = link.tensors.size > 1 ? `${link.tensors.size} tensors` : first || "";
    }
    return [...links.values()];
  }

  arranged(scope) {
    const links = this.linksIn(scope);
    const graph = new dagre.graphlib.Graph({ multigraph: true });
    graph.setGraph({ nodesep: 22, edgesep: 12, ranksep: 22 });
    const linked = new Set(links.flatMap(link => [link.from, link.to]));
    const ports = [...linked].filter(id => typeof id === "string");
    const joined = scope.children.filter(child => linked.has(child.id));
    for (const child of joined) {
      const { width, height } = this.boxOf(child);
      graph.setNode(`${child.id}`, { width, height });
    }
    ports.forEach(port => graph.setNode(port, { width: 2, height: 0 }));
    const routed = routable(links);
    for (const link of routed) {
      const room = link.label ? { width: link.label.length * 5.6, height: 10, labeloffset: 4 } : {};
      graph.setEdge(...link.ends, room, link.key);
    }
    holdPortsAtBorders(graph, ports);
    if (joined.length) dagre.layout(graph);

    const places = new Map(joined.map(child => [child.id, graph.node(`${child.id}`)]));
    for (const link of routed) {
      const { points, x, y } = graph.edge(...link.ends, link.key);
      Object.assign(link, { bends: points.slice(1, -1), x, y });
      if (link.ends[0] !== `${link.from}`) link.bends.reverse();
    }
    const box = { places, links, ports: {} };
    ports.forEach(port => (box.ports[port] = graph.node(port).x));
    this.frame(scope, box, scope.children.filter(child => !linked.has(child.id)));
    return box;
  }

  // Put the children that have no edge in rows below the rest, and a border around them all.
  frame(scope, box, loose) {
    const placed = [...box.places.values()];
    const tops = placed.map(place => place.y - place.height / 2);
    const bends = box.links.flatMap(link => link.bends || []);
    const labelEnds = box.links.filter(x => x.label && x.bends).map(x => x.x + x.label.length * 2.8);
    const xs = [...placed.flatMap(p => [p.x - p.width / 2, p.x + p.width / 2]), ...labelEnds];
    const across = [...xs, ...bends.map(bend => bend.x), ...Object.values(box.ports)];
    const down = [...tops, ...placed.map(p => p.y + p.height / 2), ...bends.map(bend => bend.y)];
    const [left, top] = [across, down].map(all => (all.length ? all.reduce((a, b) => Math.min(a, b)) : 0));
    let [right, bottom] = [across, down].map(all => all.reduce((a, b) => Math.max(a, b), 0));
    const area = loose.reduce((sum, x) => sum + this.boxOf(x).width * this.boxOf(x).height, 0);
    const limit = Math.max(right, left + 2 * Math.sqrt(area), left + 500);
    let x = left, y = placed.length ? bottom + 2 * PADDING : top;
    for (const child of loose) {
      const { width, height } = this.boxOf(child);
      if (x > left && x + width > limit) [x, y] = [left, bottom + PADDING];
      box.places.set(child.id, { x: x + width / 2, y: y + height / 2, width, height });
      [right, bottom] = [Math.max(right, x + width), Math.max(bottom, y + height)];
      x += width + PADDING;
    }
    const header = scope.id ? HEADER : PADDING;
    box.width = Math.max(right - left, shortened(scope.label).length * 7.6 + 14) + 2 * PADDING;
    box.height = bottom - top + header + PADDING;
    box.dx = (box.width - right - left) / 2;
    box.dy = header - top;
    Object.keys(box.ports).forEach(port => (box.ports[port] += box.dx));
  }

  // Where an item is in the whole picture. The scopes around it must be open.
  bounds(item) {
    let x = 0, y = 0;
    for (const id of item.path.slice(1)) {
      const outer = this.boxOf(this.items[this.items[id].parent]), place = outer.places.get(id);
      x += outer.dx + place.x - place.width / 2;
      y += outer.dy + place.y - place.height / 2;
    }
    const { width, height } = this.boxOf(item);
    return { x, y, width, height };
  }

  // The point at which a link meets a child or the scope's border.
  endOf(box, id, port, toward, side) {
    if (typeof id === "string") {
      return { x: box.ports[id] - box.dx, y: (side > 0 ? 0 : box.height) - box.dy };
    }
    const { x, y, width, height } = box.places.get(id), reach = width / 2 - 12;
    if (port) return { x: x - width / 2 + this.items[id].box.ports[port], y: y + (side * height) / 2 };
    const lean = Math.max(-reach, Math.min(reach, (toward.x - x) * (this.items[id].isOpen ? 1 : 0.4)));
    return { x: x + lean, y: y + (Math.sign(toward.y - y) * height) / 2 };
  }

  linkMarkup(box, link) {
    const bends = link.bends || [], centre = id => box.places.get(id) || { x: 0, y: 0 };
    const start = this.endOf(box, link.from, link.start, bends[0] || centre(link.to), 1);
    const end = this.endOf(box, link.to, link.end, bends.at(-1) || centre(link.from), -1);
    const goesOn = link.end || typeof link.to === "string";
    const classes = `edge${link.tensors.size ? "" : " control"}${link.bends ? "" : " unrouted"}`;
    const arrow = goesOn ? "" : ' marker-end="url(#arrow)"';
    const line = `<path class="${classes}" d="${curve([start, ...bends, end])}"${arrow}/>`;
    if (!link.label || !link.bends) return line;
    const at = `x="${rounded(link.x)}" y="${rounded(link.y + 3)}"`;
    return `${line}<text class="shape" ${at}>${escaped(link.label)}</text>`;
  }

  markup(item) {
    const box = this.boxOf(item), width = rounded(box.width);
    const kind = item.type !== undefined ? "node" : item.isOpen ? "open" : "closed";
    const parts = [];
    if (item.id) {
      parts.push(`<g class="${kind} role-${item.role}" data-id="${item.id}">`);
      parts.push(`<title>${escaped(item.name || item.label)}</title>`);
      parts.push(`<rect width="${width}" height="${rounded(box.height)}" rx="6"/>`);
      const lines = item.isOpen ? [item.label] : this.lines(item);
      lines.forEach((line, row) => {
        const at = `x="${item.isOpen ? PADDING : width / 2}" y="${17 + 13 * row}"`;
        parts.push(`<text class="${row ? "minor" : "major"}" ${at}>${escaped(shortened(line))}</text>`);
      });
      parts.push("</g>");
    }
    if (!item.isOpen) return parts.join("");
    const moved = (x, y, inner) => `<g transform="translate(${rounded(x)} ${rounded(y)})">${inner}</g>`;
    const links = box.links.map(link => this.linkMarkup(box, link));
    const children = [...box.places].map(([id, place]) =>
      moved(place.x - place.width / 2, place.y - place.height / 2, this.markup(this.items[id])));
    return parts.join("") + moved(box.dx, box.dy, [...links, ...children].join("\n"));
  }

  picture() {
    const marker = 'viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" orient="auto"';
    return `<marker id="arrow" ${marker}><path d="M0 0L8 4L0 8z"/></marker>${this.markup(this.items[0])}`;
  }

  image(style) {
    const [width, height] = ["width", "height"].map(x => Math.ceil(this.boxOf(this.items[0])[x]));
    const size = `width="${width}" height="${height}" viewBox="0 0 ${width} ${height}"`;
    return `<svg xmlns="http://www.w3.org/2000/svg" ${size}><style>${style}</style>` +
      `<rect class="paper" width="100%" height="100%"/>${this.picture()}</svg>\n`;
  }
}

// The engine's time grows with the length of the edges, so in a tangle the long ones go straight.
function routable(links) {
  if (links.length <= MAX_EDGES) return links;
  const span = link => Math.abs(link.to - link.from) || 0;
  return [...links].sort((a, b) => span(a) - span(b)).slice(0, MAX_EDGES);
}

// The engine cannot pin a node to the first or last rank, but an edge to a hidden node does.
function holdPortsAtBorders(graph, ports) {
  for (const [side, ends] of [["in", graph.sources()], ["out", graph.sinks()]]) {
    if (!ports.some(port => port.startsWith(side))) continue;
    graph.setNode(side, { width: 0, height: 0 });
    for (const id of ends) {
      const pull = id.startsWith(side) ? { minlen: 1, weight: 50 } : { minlen: 2, weight: 0.01 };
      side === "in" ? graph.setEdge(side, id, pull) : graph.setEdge(id, side, pull);
    }
  }
}

// It leaves and arrives upright, so that the pieces of an edge join smoothly at ports.
function curve(points) {
  const pair = (x, y) => `${rounded(x)} ${rounded(y)}`;
  return points.map(({ x, y }, i) => {
    if (!i) return `M${pair(x, y)}`;
    const last = points[i - 1], middle = (last.y + y) / 2;
    if (Math.abs(last.x - x) < 0.5) return `L${pair(x, y)}`;
    return `C${pair(last.x, middle)} ${pair(x, last.y + (y - last.y) * 0.35)} ${pair(x, y)}`;
  }).join("");
}
