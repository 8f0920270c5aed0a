// What the side panel says of the whole model, and the legend of the colours.

const SLOWEST_SHOWN = 10;
const PROBLEMS_SHOWN = 3;
const LEGENDS = {
  "by-op": [],
  "by-time": [
    ["heat-0", "quick"],
    ["heat-2", ""],
    ["heat-4", ""],
    ["heat-5", "slowest"],
  ],
  "by-backend": [
    ["on-native", "native"],
    ["on-numpy", "numpy"],
    ["on-xla", "xla"],
    ["on-mixed", "mixed"],
  ],
};

function showOverview() {
  const nodes = items.filter((item) => item.kind === "node" && !item.host && !item.sideline);
  const weights = root.parameters ? ` and ${counted(root.parameters, "weight")}` : "";
  const timed = nodes.filter((item) => item.seconds).sort((a, b) => b.seconds - a.seconds);
  const keyRow = ([key, id, described]) => [linkTo(items[id], key), ` ${described}`];
  const searchFor = (type) => {
    byId("search").value = type;
    showMatches();
  };
  byId("overview").replaceChildren(
    html("p", small(counted(nodes.length, "node"), weights)),
    ...outline.signatures.flatMap(({ name, inputs, outputs }) => [
      html("h2", name ? `Signature ${name}` : "No signature"),
      section("Inputs", inputs, keyRow),
      section(name ? "Outputs" : "Likely outputs", outputs, keyRow),
    ]),
    html(
      "h2",
      outline.problems.length ? counted(outline.problems.length, "problem") : "No problems found",
    ),
    ...problemGroups(),
    root.seconds ? html("h2", `One run took ${duration(root.seconds)}`) : "",
    section(
      "By back end",
      totals(timed, "backend", (item) => item.seconds),
      ([backend, seconds]) => timingRow({ backend, seconds, remark: "" }),
    ),
    section("Slowest nodes", timed.slice(0, SLOWEST_SHOWN), (item) => [
      `${duration(item.seconds)} `,
      ...mention(item),
    ]),
    section(
      "Ops",
      totals(
        nodes.filter(({ type }) => type !== "Argument"),
        "type",
        () => 1,
      ),
      ([type, count]) => [button(type, () => searchFor(type)), small(` ${count}`)],
    ),
  );
}

/** The problems of each kind: first those of the nodes that the outputs need. */
function problemGroups() {
  const isAside = (problem) => Number(Boolean(items[problem.item].sideline));
  const sorted = [...outline.problems].sort((a, b) => isAside(a) - isAside(b));
  return unique(sorted.map(({ kind }) => kind)).map((kind) => {
    const group = sorted.filter((problem) => problem.kind === kind);
    const needed = group.filter((problem) => !isAside(problem)).length;
    const note = needed < group.length ? `, ${needed} in what the outputs need` : "";
    const listed = rows(group, (problem) => problemRow(problem, items[problem.item]));
    const element = html("details", html("summary", `${kind}: ${group.length}${note}`), ...listed);
    return Object.assign(element, { open: group.length <= PROBLEMS_SHOWN });
  });
}

/** The sum of an amount for each value of a field, largest first. */
function totals(list, field, amountOf) {
  const sums = new Map();
  for (const item of list) sums.set(item[field], (sums.get(item[field]) ?? 0) + amountOf(item));
  return [...sums].sort((a, b) => b[1] - a[1]);
}

function setColours(colours) {
  byId("colours").value = colours;
  for (const element of [canvas, byId("legend")]) element.setAttribute("class", `graph ${colours}`);
  const swatches = LEGENDS[colours].map(([name, text], index) =>
    svg(
      "g",
      { class: name, transform: `translate(${1 + 56 * index} 2)` },
      svg("rect", { width: 52, height: 20, rx: 4 }),
      svg("text", { class: "minor", x: 26, y: 14 }, text),
    ),
  );
  byId("legend").replaceChildren(...swatches);
}
