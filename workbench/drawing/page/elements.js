// Making elements. Strings from the model are only ever appended as text, and never parsed.

const ROWS_AT_A_TIME = 100;

/** @returns {any} */
const byId = (id) => document.getElementById(id);

function html(tag, ...contents) {
  const element = document.createElement(tag);
  element.append(...contents);
  return element;
}

function svg(tag, attributes, ...contents) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...contents);
  return element;
}

const small = (...contents) => html("small", ...contents);
const button = (text, onclick) => Object.assign(html("button", text), { onclick });
const counted = (count, noun, plural = `${noun}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;

function linkTo(item, text = titleOf(item)) {
  return item === root ? text : button(text, () => reveal(item));
}

/** A paragraph for each entry. A long list says how much is left, and goes on when asked. */
function rows(entries, contentsOf) {
  const shown = entries
    .slice(0, ROWS_AT_A_TIME)
    .map((entry, index) => html("p", ...contentsOf(entry, index)));
  const rest = entries.slice(ROWS_AT_A_TIME);
  if (!rest.length) return shown;
  const showMore = () => {
    const added = rows(rest, (entry, index) => contentsOf(entry, index + ROWS_AT_A_TIME));
    more.replaceWith(...added);
    added[0].querySelector("button")?.focus();
  };
  const more = html(
    "p",
    button(`Show more (${rest.length.toLocaleString("en")} not shown)`, showMore),
  );
  return [...shown, more];
}

function section(title, entries, contentsOf) {
  return entries.length ? html("section", html("h3", title), ...rows(entries, contentsOf)) : "";
}
