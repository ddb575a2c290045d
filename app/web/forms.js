import { fill, h } from "./dom.js";
import { RequestError } from "./http.js";
import { notice } from "./widgets.js";

/** @typedef {{text(name: string): string | undefined, all(name: string): string[]}} Values A blank is undefined. */

/**
 * Takes one submission at a time, and shows a refusal above its buttons.
 * @param {Child[]} fields
 * @param {Child[]} buttons
 * @param {(values: Values) => Promise<unknown>} submit
 */
export function form(fields, buttons, submit) {
  const problem = h("div", { role: "alert" });
  const element = h("form", "stack", ...fields, problem, h("div", "actions", ...buttons));
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(problem);
    const data = new FormData(element);
    /** @param {string} name */
    const all = (name) => data.getAll(name).map((value) => String(value).trim());
    try {
      await submit({ all, text: (name) => all(name)[0] || undefined });
    } catch (error) {
      fill(problem, notice("bad", RequestError.from(error).message));
    } finally {
      element.ariaBusy = null;
    }
  };
  return element;
}

/** @param {string} label */
export function submitButton(label, className = "primary") {
  return h("button", `button ${className}`, label);
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export function labelled(label, control) {
  return h("label", "field", h("span", {}, label), control);
}

/**
 * @param {string} label
 * @param {string} name
 * @param {Partial<HTMLInputElement>} properties
 */
export function field(label, name, properties = {}) {
  return labelled(label, h("input", { name, autocomplete: "off", ...properties }));
}

/** @typedef {{value: string, label: string, hint?: string, checked?: boolean, disabled?: boolean}} Choice */

/**
 * @param {string} legend
 * @param {"radio" | "checkbox"} type
 * @param {string} name
 * @param {Choice[]} options
 */
export function choices(legend, type, name, options) {
  const boxes = options.map(({ label, hint, ...state }) =>
    h(
      "label",
      "choice",
      h("input", { type, name, required: type === "radio", ...state }),
      h("span", {}, h("b", {}, label), hint && h("small", {}, hint)),
    ),
  );
  return h("fieldset", {}, h("legend", {}, legend), h("div", "choices", ...boxes));
}
