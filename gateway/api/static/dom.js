// Builds and updates the page. Text only ever becomes text nodes, so nothing from outside can become markup.

export const byId = (id) => document.getElementById(id);

/** Makes an element. Attributes and children that are false or null are left out, and lists are flattened. */
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") {
      Object.assign(node.style, value); // The content security policy forbids the attribute, but not this.
    } else if (isPresent(value)) {
      node.setAttribute(name, value === true ? "" : value);
    }
  }
  node.append(...children.flat(Infinity).filter(isPresent));
  return node;
}

/**
 * Gives a container these children. It changes only what differs, so focus, selections and scrolling stay.
 * An element whose `data-key` differs stands for something else, and is replaced whole.
 */
export function draw(container, ...children) {
  updateChildren(container, element("div", {}, children));
}

/** Shows a line of text in an element, or hides the element if there is none. */
export function say(node, text) {
  draw(node, text);
  node.hidden = !text;
}

/** Each column has a `title`, and optionally a `class` for its cells. */
export function table(columns, ...bodies) {
  const headings = columns.map((column) => element("th", { scope: "col", class: column.class }, column.title));
  return element(
    "div",
    { class: "card table" },
    element("table", {}, element("thead", {}, element("tr", {}, headings)), bodies),
  );
}

/** Each column's `cell` makes its content from the item. */
export function row(columns, item, attributes = {}) {
  return element(
    "tr",
    attributes,
    columns.map((column) => element("td", { class: column.class }, column.cell(item))),
  );
}

export function figure(label, value) {
  return element("div", {}, element("dt", {}, label), element("dd", {}, value));
}

export function badge(text, tone) {
  return element("span", { class: `badge ${tone}` }, text);
}

export function meter(share) {
  return element(
    "span",
    { class: "meter" },
    element("span", { style: { width: `${Math.round(100 * Math.min(1, share))}%` } }),
  );
}

export function muted(text) {
  return element("span", { class: "muted" }, text);
}

export function empty(text) {
  return element("p", { class: "card empty" }, text);
}

export function refreshNow() {
  document.dispatchEvent(new Event("refresh"));
}

function isPresent(value) {
  return value !== false && value !== null && value !== undefined;
}

function updateChildren(parent, wanted) {
  const present = [...parent.childNodes];
  const fresh = [...wanted.childNodes];
  fresh.forEach((node, index) => (present[index] ? update(present[index], node) : parent.append(node)));
  present.slice(fresh.length).forEach((node) => node.remove());
}

function update(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  if (
    node.nodeName !== wanted.nodeName ||
    node.nodeType === Node.TEXT_NODE ||
    node.dataset.key !== wanted.dataset.key
  ) {
    node.replaceWith(wanted);
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (name === "style") {
      node.style.cssText = value;
    } else if (node.getAttribute(name) !== value) {
      node.setAttribute(name, value);
    }
  }
  updateChildren(node, wanted);
}
