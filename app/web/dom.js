// Builds nodes. A string becomes a text node and is never parsed, which is what keeps users' text inert.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties A string is the class.
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  fill(element, ...children);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  return element;
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  fill(element, ...children);
  return element;
}

/**
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flatMap((child) => child || []));
}

/**
 * Leaves the parent alone if it would look the same, so that polling costs no focus, selection or announcement.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function update(parent, ...children) {
  const next = /** @type {HTMLElement} */ (parent.cloneNode());
  fill(next, ...children);
  if (next.isEqualNode(parent)) return;
  const controls = () => [...parent.querySelectorAll("a, button, input")];
  const focused = document.activeElement;
  const position = focused ? controls().indexOf(focused) : -1;
  parent.replaceChildren(...next.childNodes);
  const successor = controls()[position];
  if (successor instanceof HTMLElement && successor.isEqualNode(focused)) successor.focus({ preventScroll: true });
}
