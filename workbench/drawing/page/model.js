// The outline that items.py describes, with its numbers resolved and its links reversed.

const CONTROL = -1;
const outline = JSON.parse(document.getElementById("data").textContent);

const items = outline.items.map((item, id) => ({
  id,
  name: "",
  type: "",
  outputs: [],
  attrs: [],
  keys: [],
  problems: [],
  ...item,
  children: [],
  readers: [],
  callers: [],
  passedAs: [],
  edgesIn: [],
  edgesOut: [],
}));
const [root] = items;

for (const item of items) {
  const parent = item === root ? null : items[item.parent ?? 0];
  item.parent = parent;
  item.box = item.host ? items[item.host] : item;
  item.function = parent?.role === "function" ? parent : parent?.function;
  item.sideline = ["aside", "unused"].includes(item.role) ? item.role : parent?.sideline;
  item.inputs = (item.inputs ?? []).map(([label, id, index]) => ({
    label,
    source: items[id],
    index,
  }));
  item.calls = (item.calls ?? []).map(([attr, id]) => ({ attr, callee: items[id] }));
  item.bindings = (item.bindings ?? []).map(([id, index]) => ({ caller: items[id], index }));
  if (!item.host) parent?.children.push(item);
  item.inputs.forEach(({ source, index }, position) =>
    source.readers.push({ reader: item, position, index }),
  );
  item.calls.forEach(({ callee }) => callee.callers.push(item));
  if (item.type === "Argument") {
    item.bindings.forEach(({ caller, index }) =>
      caller.passedAs.push({ argument: item, position: index }),
    );
  }
}

const edges = outline.edges.map(([source, target, index], id) => {
  const edge = { id, source: items[source], target: items[target], index };
  edge.source.edgesOut.push(edge);
  edge.target.edgesIn.push(edge);
  return edge;
});

const unique = (list) => [...new Set(list)];
const titleOf = (item) => item.name || item.lines[0];
const isVariable = (item) => ["VarHandleOp", "VariableV2", "Variable"].includes(item.type);

/** The scopes around an item, from the root inwards. */
const ancestorsOf = (item) => (item.parent ? [...ancestorsOf(item.parent), item.parent] : []);

/** Follow an input back through the nodes that have no box and only pass it on. */
function originOf(input) {
  let origin = input;
  while (origin.source.host && origin.source.forwards && origin.index >= 0) {
    origin = origin.source.inputs[origin.index];
  }
  return origin;
}

/** The edges that cross an item's border, inwards or outwards. */
function edgesAcross(item, isOutwards) {
  const inside = new Set([item]);
  for (const each of inside) each.children.forEach((child) => inside.add(child));
  const touching = [...inside].flatMap((each) => (isOutwards ? each.edgesOut : each.edgesIn));
  return touching.filter((edge) => !inside.has(isOutwards ? edge.target : edge.source));
}

/**
 * The nodes that use an item's outputs. It looks through the nodes that have no box, and follows
 * a variable through its reads and into the functions that it is passed to.
 */
function usersOf(item) {
  const followsState = isVariable(item);
  const users = new Map();
  const seen = new Set();
  const pending = [{ from: item, output: null, isValue: false }];
  const follow = (from, output, isValue) => {
    const key = [from.id, output, isValue].join();
    if (!seen.has(key)) pending.push({ from, output, isValue });
    seen.add(key);
  };
  for (const { from, output, isValue } of pending) {
    for (const { reader, position, index } of from.readers) {
      if (index === CONTROL || (output !== null && index !== output)) continue;
      const isPassedOn = reader.forwards && (reader.host || followsState);
      if (isPassedOn && reader.readers.length) {
        follow(reader, position, isValue || reader.type === "ReadVariableOp");
      } else if (reader.kind !== "result" || !reader.host) {
        users.set(
          reader,
          users.get(reader) || (followsState && reader.writes && !isValue && position === 0),
        );
      }
      for (const passed of followsState ? reader.passedAs : []) {
        if (passed.position === position) follow(passed.argument, 0, isValue);
      }
    }
  }
  return [...users].map(([user, writes]) => ({ user, writes }));
}
