// What the side panel says of the selected item.

function detailsOf(item) {
  return [
    html("h2", kindOf(item)),
    html("p", titleOf(item)),
    item.function ? html("p", small("in "), linkTo(item.function)) : "",
    section("Problems", problemsOf(item), ([problem, at]) =>
      problemRow(problem, at === item ? root : at),
    ),
    section("Profile", item.backend ? [item] : [], timingRow),
    section("Signatures", item.keys, ([signature, key]) => [
      key,
      small(` ${item.role} of ${signature}`),
    ]),
    ...(item.kind === "scope" ? scopeDetails(item) : nodeDetails(item)),
  ];
}

function kindOf(item) {
  if (item.kind === "node") return item.type;
  if (item.kind === "result") return item.function ? "Result" : "Output";
  return item.role === "function" ? "Function" : "Scope";
}

/** A link to an item, and what it is. */
function mention(item) {
  return [
    linkTo(item),
    small(` ${kindOf(item)}${item.function ? ` in ${item.function.name}` : ""}`),
  ];
}

/** A link to an output of an item, and what it holds. */
function tensor({ source, index }) {
  if (source === root) return ["missing"];
  if (index < 0) return [linkTo(source)];
  const origin = originOf({ source, index }).source;
  return [
    linkTo(source, `${source.name}:${index}`),
    small(` ${source.outputs[index]}${origin.value ? ` = ${origin.value}` : ""}`),
    ...(origin === source ? [] : [small(" from "), linkTo(origin)]),
  ];
}

function nodeDetails(item) {
  const users = usersOf(item);
  const isAside = ({ user }) => user.sideline && isVariable(item);
  const usersRow = ({ user }) => mention(user);
  const waiting = item.readers.filter(({ index }) => index === CONTROL);
  return [
    section(item.kind === "result" ? "Returned as" : "Given", item.bindings, (binding) =>
      bindingRow(item, binding),
    ),
    section("Calls", item.calls, ({ attr, callee }) => [small(attr && `${attr} `), linkTo(callee)]),
    section("Inputs", item.inputs, (input) => [
      small(input.label && `${input.label} `),
      ...tensor(input),
    ]),
    section("Outputs", item.outputs, (described, index) => [small(`${index} `), described]),
    section(
      "Read by",
      users.filter((each) => !each.writes && !isAside(each)),
      usersRow,
    ),
    section(
      "Written by",
      users.filter((each) => each.writes && !isAside(each)),
      usersRow,
    ),
    section("Saving, initializing and the rest", users.filter(isAside), usersRow),
    section("Runs before", waiting, ({ reader }) => mention(reader)),
    section("Attributes", item.attrs, ([name, value]) => [small(`${name} `), value]),
  ];
}

/** What an argument or a result of a function is to one of its callers. */
function bindingRow(item, { caller, index }) {
  const isLoop = caller.calls.some(({ attr }) => attr === "body");
  if (item.kind === "result") {
    const next = caller.passedAs.find(
      ({ argument, position }) => position === index && argument.function === item.function,
    );
    const again = isLoop && next ? [small(", or the next "), linkTo(next.argument)] : [];
    return [...tensor({ source: caller, index }), ...again];
  }
  return [
    ...tensor(originOf(caller.inputs[index])),
    small(isLoop ? ", at first, by " : ", by "),
    linkTo(caller),
  ];
}

function scopeDetails(scope) {
  const tensorsAcross = (isOutwards) => {
    const crossing = edgesAcross(scope, isOutwards).filter((edge) => edge.index >= 0);
    return [...new Map(crossing.map((edge) => [`${edge.source.id}:${edge.index}`, edge])).values()];
  };
  const own = scope.role === "function" ? items.filter((item) => item.function === scope) : [];
  const argumentRow = (item) => [
    linkTo(item),
    ...item.bindings
      .slice(0, 1)
      .flatMap(({ caller, index }) => [" \u2190 ", ...tensor(originOf(caller.inputs[index]))]),
  ];
  const weights = scope.parameters ? `, ${counted(scope.parameters, "weight")}` : "";
  return [
    html("p", small(counted(scope.count ?? 0, "node"), weights)),
    section("Called by", unique(scope.callers), mention),
    section(
      "Arguments",
      own
        .filter((item) => item.type === "Argument")
        .sort((a, b) => a.bindings[0]?.index - b.bindings[0]?.index),
      argumentRow,
    ),
    section(
      "Results",
      own.filter((item) => item.kind === "result"),
      (item) => [linkTo(item), small(` ${item.outputs[0]}`)],
    ),
    section("Inputs", tensorsAcross(false), tensor),
    section("Outputs", tensorsAcross(true), tensor),
  ];
}

/** The problems of an item and of all that its box stands for, each with the item that has it. */
function problemsOf(item) {
  const holders = items.filter(
    (each) => each.problems.length && [each, each.box, ...ancestorsOf(each)].includes(item),
  );
  return holders.flatMap((holder) => holder.problems.map((id) => [outline.problems[id], holder]));
}

function problemRow({ kind, message, remedy, isFixable }, item) {
  return [
    Object.assign(html("b", `${kind} `), { className: "problem" }),
    ...(item === root ? [] : mention(item)),
    html("br"),
    message,
    html("br"),
    small(remedy, isFixable ? " opweave check --fix does that." : ""),
  ];
}

function duration(seconds) {
  return seconds >= 1e-3
    ? `${(seconds * 1e3).toFixed(2)} ms`
    : `${(seconds * 1e6).toFixed(0)} \u00b5s`;
}

function timingRow({ seconds, backend, remark }) {
  const time = seconds
    ? `${duration(seconds)}, ${Math.round((100 * seconds) / root.seconds)}% of the run, `
    : "";
  return [`${time}on ${backend}`, small(remark ? ` (${remark})` : "")];
}
