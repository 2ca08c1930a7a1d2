// Builds elements. Text only ever becomes a text node, so nothing that a user supplies is read as markup.

/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/**
 * @param {Content} content
 * @returns {Node[]}
 */
function nodes(content) {
  if (Array.isArray(content)) return content.flatMap(nodes);
  if (content === null || content === undefined || content === false) return [];
  return [content instanceof Node ? content : document.createTextNode(String(content))];
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Content} content
 */
function fill(element, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  for (const child of nodes(content)) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Content[]} content
 */
export function el(tag, attributes = {}, ...content) {
  return fill(document.createElement(tag), attributes, content);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Content[]} content
 */
export function svg(tag, attributes, ...content) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof HTMLElement ? node.dataset.key : undefined);

/**
 * Changes only what differs, so that a live page keeps its focus, scrolling and selection. An element with a
 * `data-key` is never reused for another, so a focused button goes on meaning the same thing.
 * @param {Node} target
 * @param {Content[]} content
 */
export function update(target, ...content) {
  const [wanted, focused] = [nodes(content), document.activeElement];
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...target.childNodes]) if (keyOf(old) && !keys.has(keyOf(old))) old.remove();
  const spares = Map.groupBy(target.childNodes, keyOf);
  wanted.forEach((fresh, index) => {
    const old = spares.get(keyOf(fresh))?.shift();
    const kept = old && patch(old, fresh) ? old : fresh;
    if (kept !== old) old?.remove();
    if (target.childNodes[index] !== kept) target.insertBefore(kept, target.childNodes[index] ?? null);
  });
  for (const spare of [...spares.values()].flat()) spare.remove();
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    (focused.isConnected ? focused : document.querySelector("main"))?.focus({ preventScroll: true });
  }
}

/**
 * Returns whether `kept` now stands for `fresh`.
 * @param {Node} kept
 * @param {Node} fresh
 */
function patch(kept, fresh) {
  if (kept.nodeName !== fresh.nodeName) return false;
  if (!(kept instanceof HTMLElement && fresh instanceof HTMLElement)) return kept.isEqualNode(fresh);
  for (const { name } of [...kept.attributes]) if (!fresh.hasAttribute(name)) kept.removeAttribute(name);
  for (const { name, value } of fresh.attributes) kept.setAttribute(name, value);
  kept.onclick = fresh.onclick;
  update(kept, [...fresh.childNodes]);
  return true;
}

/**
 * @param {string} title
 * @param {Content[]} content
 */
export function section(title, ...content) {
  return el("section", {}, el("h2", {}, title), content);
}

/**
 * @param {string[]} headings
 * @param {Content[][]} rows
 * @param {string[]} [keys] Of the rows, if they are updated.
 */
export function table(headings, rows, keys) {
  const head = el(
    "tr",
    {},
    headings.map((heading) => el("th", { scope: "col" }, heading)),
  );
  const body = rows.map((cells, row) =>
    el(
      "tr",
      { "data-key": keys?.[row] },
      cells.map((cell, column) => el("td", { "data-heading": headings[column] }, cell)),
    ),
  );
  return el("div", { class: "scroll" }, el("table", {}, el("thead", {}, head), el("tbody", {}, body)));
}

/**
 * @param {Record<string, string>} place
 * @param {Content} text
 * @param {boolean} [isCurrent]
 */
export function link(place, text, isCurrent) {
  return el("a", { href: `#${new URLSearchParams(place)}`, "aria-current": isCurrent && "page" }, text);
}

/**
 * @param {string} text
 * @param {(event: MouseEvent) => unknown} onclick
 * @param {string} [label] What a screen reader says in place of the text.
 */
export function button(text, onclick, label) {
  return el("button", { type: "button", onclick, "aria-label": label }, text);
}

/**
 * For what must not happen twice, or be undone, by a double click.
 * @param {string} text
 * @param {() => unknown} action
 * @param {string} [label]
 */
export function actionButton(text, action, label) {
  return button(text, ({ detail }) => detail > 1 || action(), label);
}

/**
 * What a program wrote, without its codes for a terminal.
 * @param {string} text
 */
export function terminal(text) {
  // eslint-disable-next-line no-control-regex -- these are the codes
  const codes = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|[ -/]*[0-~])/g;
  return el("pre", { tabindex: 0 }, text.replace(codes, ""));
}

/** @param {string} state */
export function badge(state) {
  return el("span", { class: `state ${state}` }, state);
}

/**
 * Shows a long list a page at a time.
 * @template T
 * @param {number} pageSize
 * @param {string} plural
 * @param {(items: T[], first: number) => void} draw
 */
export function pager(pageSize, plural, draw) {
  /** @type {T[]} */
  let items = [];
  let first = 0;
  const status = el("span", { role: "status", class: "faint" });
  /** @param {number} wanted */
  const go = (wanted) => {
    if (wanted < 0 || (wanted > 0 && wanted >= items.length)) return;
    first = wanted;
    const shown = items.slice(first, first + pageSize);
    const range = `${(first + 1).toLocaleString("en")} to ${(first + shown.length).toLocaleString("en")} of `;
    status.textContent = `${shown.length ? range : ""}${items.length.toLocaleString("en")} ${plural}`;
    draw(shown, first);
  };
  const turns = [button("Previous", () => go(first - pageSize)), button("Next", () => go(first + pageSize))];
  return {
    element: el("div", { class: "row" }, turns, status),
    /** @param {T[]} all */
    show(all) {
      items = all;
      go(0);
    },
    /** @param {T[]} more The page that is shown stays. */
    add(more) {
      items = items.concat(more);
      go(first);
    },
  };
}
