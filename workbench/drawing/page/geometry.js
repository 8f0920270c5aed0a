// Coordinates for a scope's layout, given the sizes of its boxes. This follows geometry.py.

const PADDING = 12;
const HEADER = 26;
const BOX_MARGIN = 10;
const LINE_MARGIN = 6;
const MIN_ROW_GAP = 30;
const MAX_ROW_GAP = 110;

const least = (numbers) => numbers.reduce((a, b) => Math.min(a, b), numbers[0] ?? 0);
const most = (numbers) => numbers.reduce((a, b) => Math.max(a, b), numbers[0] ?? 0);
const clamp = (number, low, high) => Math.max(low, Math.min(high, number));
const pairwise = (list) => list.slice(1).map((second, index) => [list[index], second]);

/** The frame of an open scope: its size, and for each slot its centre and its row's extent. */
function place(layout, boxes, leastWidth) {
  const { rows, alignments, links } = layout;
  const reach = alignments[0].map((_, slot) =>
    boxes[slot] ? boxes[slot].width / 2 + BOX_MARGIN : LINE_MARGIN,
  );
  const centres = balanced(layout, reach);
  const [left, right] = extent(centres, reach);
  const width = Math.max(right - left + PADDING, leastWidth);
  const x = centres.map((centre) => centre + (width - left - right) / 2);

  const ranks = [];
  rows.forEach((row, rank) => row.forEach((slot) => (ranks[slot] = rank)));
  const runs = rows.map(() => 0);
  for (const [a, b] of links.flatMap(([, route]) => pairwise(route))) {
    runs[ranks[a]] = Math.max(runs[ranks[a]], Math.abs(x[a] - x[b]));
  }
  const top = [];
  const bottom = [];
  let y = 0;
  rows.forEach((row, rank) => {
    const end = y + most(row.map((slot) => boxes[slot]?.height ?? 0));
    row.forEach((slot) => ([top[slot], bottom[slot]] = [y, end]));
    y = end + Math.min(MIN_ROW_GAP + runs[rank] / 12, MAX_ROW_GAP) + (rank ? 0 : PADDING);
  });
  const hasExits = rows.at(-1).some((slot) => slot >= boxes.length);
  return { width, height: most(bottom) + (hasExits ? 0 : 2 * PADDING), boxes, x, top, bottom };
}

function extent(x, reach) {
  return [
    least(x.map((at, slot) => at - reach[slot])),
    most(x.map((at, slot) => at + reach[slot])),
  ];
}

function balanced({ rows, alignments }, reach) {
  const packings = alignments.map((blocks, index) =>
    packed(rows, blocks, reach, index % 2 ? -1 : 1),
  );
  const extents = packings.map((x) => extent(x, reach));
  const narrowest = extents.reduce((a, b) => (b[1] - b[0] < a[1] - a[0] ? b : a));
  const shifts = extents.map((each, index) => narrowest[index % 2] - each[index % 2]);
  return reach.map((_, slot) => {
    const places = packings.map((x, index) => x[slot] + shifts[index]).sort((a, b) => a - b);
    return (places[1] + places[2]) / 2;
  });
}

function packed(rows, blocks, reach, across) {
  const following = blocks.map(() => []);
  for (const [a, b] of rows.flatMap((row) => pairwise(across > 0 ? row : [...row].reverse()))) {
    following[blocks[a]].push([blocks[b], reach[a] + reach[b]]);
  }
  const x = blocks.map(() => 0);
  following.forEach((others, block) => {
    for (const [other, distance] of others) x[other] = Math.max(x[other], x[block] + distance);
  });
  for (let block = x.length - 1; block >= 0; block--) {
    const limits = following[block].map(([other, distance]) => x[other] - distance);
    if (limits.length) x[block] = least(limits);
  }
  return blocks.map((block) => x[block] * across);
}

/** The SVG path of a strand. It is upright within rows, and curves between them. */
function pathOf(frame, route, startPort, endPort) {
  const [first, last] = [route[0], route.at(-1)];
  const numbers = (...all) => all.map(Math.round).join(" ");
  let x = attachment(frame, first, startPort);
  let y = frame.bottom[first];
  let path = `M${numbers(x, frame.top[first] + (frame.boxes[first]?.height ?? 0))}V${numbers(y)}`;
  const curveTo = (nextX, nextY, turn) => {
    const middle = nextY === y ? y + turn : (y + nextY) / 2;
    path += `C${numbers(x, middle, nextX, middle, nextX, nextY)}`;
  };
  const isBackward = frame.top[last] <= frame.top[first];
  const [near, far] = isBackward ? [frame.bottom, frame.top] : [frame.top, frame.bottom];
  for (const slot of route.slice(1, -1)) {
    curveTo(frame.x[slot], near[slot], MIN_ROW_GAP);
    [x, y] = [frame.x[slot], far[slot]];
    path += `V${numbers(y)}`;
  }
  let end = attachment(frame, last, endPort);
  if (frame.boxes[last] && !frame.boxes[last].x) {
    const room = frame.boxes[last].width / 2 - PADDING;
    end += clamp((x - end) / 4, -room, room);
  }
  curveTo(end, frame.top[last], -MIN_ROW_GAP);
  return path;
}

function attachment(frame, slot, port) {
  const box = frame.boxes[slot];
  return frame.x[slot] + (box?.x && port >= 0 ? box.x[port] - box.width / 2 : 0);
}
