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

/**
 * Changes only what differs, so that a live page keeps its focus, scrolling and selection.
 * @param {Node} target
 * @param {Content[]} content
 */
export function update(target, ...content) {
  const [old, wanted] = [[...target.childNodes], nodes(content)];
  for (const spare of old.slice(wanted.length)) {
    if (spare.contains(document.activeElement)) document.querySelector("main")?.focus({ preventScroll: true });
    spare.remove();
  }
  wanted.forEach((fresh, index) => {
    const kept = old[index];
    if (!kept) target.appendChild(fresh);
    else if (kept.nodeName !== fresh.nodeName) kept.replaceWith(fresh);
    else if (kept instanceof HTMLElement && fresh instanceof HTMLElement) {
      for (const { name } of [...kept.attributes]) if (!fresh.hasAttribute(name)) kept.removeAttribute(name);
      for (const { name, value } of fresh.attributes) kept.setAttribute(name, value);
      kept.onclick = fresh.onclick;
      update(kept, [...fresh.childNodes]);
    } else if (!kept.isEqualNode(fresh)) kept.replaceWith(fresh);
  });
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
 */
export function table(headings, rows) {
  const head = el(
    "tr",
    {},
    headings.map((heading) => el("th", { scope: "col" }, heading)),
  );
  const body = rows.map((cells) =>
    el(
      "tr",
      {},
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
 * @param {() => unknown} onclick
 * @param {string} [label] What a screen reader says in place of the text.
 */
export function button(text, onclick, label) {
  return el("button", { type: "button", onclick, "aria-label": label }, text);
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
  };
}
