// DOM construction. Strings become text nodes, so user text is never parsed as markup.

function initializeNode(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  setChildren(node, ...children);
  return node;
}

/** Children may be nested in arrays, and falsy ones are skipped. */
export function setChildren(node, ...children) {
  node.replaceChildren(...children.flat(3).filter(Boolean));
}

/** Creates a `tag` element. A function in `attributes` is a listener for the event of its key. */
export function createElement(tag, attributes = {}, ...children) {
  return initializeNode(document.createElement(tag), attributes, children);
}

export function createSvgElement(tag, attributes = {}, ...children) {
  return initializeNode(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Sets the text of `node` only if it differs, so that a screen reader does not repeat it. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Redraws `node` only if `data` has changed. The focus moves to the new element with the same `data-key`. */
export function updateChildren(node, data, draw) {
  const serialized = JSON.stringify(data);
  if (node.drawnData === serialized) return;
  node.drawnData = serialized;
  const key = node.contains(document.activeElement) && document.activeElement.dataset.key;
  setChildren(node, draw());
  if (key) restoreFocus(node, key);
}

/** An element inside a closed `details` cannot take the focus, so its `summary` does. */
function restoreFocus(node, key) {
  const element = node.querySelector(`[data-key="${CSS.escape(key)}"]`);
  const target = element?.closest("details:not([open])")?.querySelector("summary") ?? element;
  (target ?? node.closest("[tabindex]"))?.focus({ preventScroll: true });
}
