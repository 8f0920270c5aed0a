// Search by name, signature key or op type, as `opweave inspect --find` does.

/** A test for the names that contain the text. Case is ignored, and * and ? are wildcards. */
function matcher(text) {
  const pieces = text.split("*").map((piece) => {
    return new RegExp(piece.replace(/[$()+./[\\\]^{|}]/g, "\\$&").replaceAll("?", "."), "i");
  });
  return (name) => {
    let rest = name;
    return pieces.every((piece) => {
      const match = piece.exec(rest);
      rest = match && rest.slice(match.index + match[0].length);
      return match;
    });
  };
}

/** The matching items: exact names first, and what the outputs need before what they do not. */
function itemsMatching(query) {
  const [, stem, output] = /^\^?(.*?)(?::(\d*))?$/s.exec(query);
  const [hasQuery, hasStem] = [query, stem].map(matcher);
  const rank = (item) => {
    const names = [item.name, ...item.keys.map(([, key]) => key)].filter(Boolean);
    const hasOutput = !output || Number(output) < item.outputs.length;
    if (names.includes(query) || (hasOutput && names.includes(stem))) return 0;
    const ends = names.map((name) => name.slice(name.lastIndexOf("/") + 1).toLowerCase());
    if (hasOutput && [...ends, item.type.toLowerCase()].includes(stem.toLowerCase())) return 1;
    if (
      hasOutput &&
      stem &&
      names.some(output ? (name) => hasStem(name) && name.endsWith(stem.at(-1)) : hasStem)
    )
      return 2;
    return [...names, item.type].some((name) => name && hasQuery(name)) ? 2 : null;
  };
  const ranked = items
    .map((item) => ({ item, rank: rank(item) }))
    .filter((each) => each.rank !== null);
  const order = ({ item, rank }) => 4 * rank + (item.sideline ? 2 : 0) + (item.function ? 1 : 0);
  return ranked.sort((a, b) => order(a) - order(b)).map(({ item }) => item);
}

function showMatches() {
  const query = byId("search").value.trim();
  const found = query ? itemsMatching(query) : [];
  const used = found.filter((item) => item.sideline !== "unused");
  const unused = found.filter((item) => item.sideline === "unused");
  const contents = query
    ? [html("h2", counted(used.length, "match", "matches")), ...rows(used, mention)]
    : [];
  if (unused.length) {
    const text = `${counted(unused.length, "match", "matches")} in inlined or unused functions`;
    const offer = html(
      "p",
      button(`Show ${text}`, () => offer.replaceWith(section(text, unused, mention))),
    );
    contents.push(offer);
  }
  byId("matches").replaceChildren(...contents);
  return used;
}

function watchSearch() {
  byId("search").addEventListener("input", showMatches);
  byId("search").addEventListener("keydown", ({ key }) => {
    const [first] = key === "Enter" ? showMatches() : [];
    if (first) reveal(first);
    if (first || key === "Escape") canvas.focus();
  });
}
