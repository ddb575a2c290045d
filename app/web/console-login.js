import { signIn, storedKey } from "./console-session.js";
import { fill, h } from "./dom.js";
import { field, form, submitButton } from "./forms.js";
import { RequestError } from "./http.js";
import { notice } from "./widgets.js";

export function brand() {
  return h("b", "brand", h("img", { src: "/assets/icon.svg", alt: "" }), "stablepipe");
}

export function keyInAddress() {
  return new URLSearchParams(location.hash.slice(1)).get("key");
}

/** Resolves once there is an account: by the key in the address, the one that the tab has, or one typed in. */
export async function logIn() {
  const given = keyInAddress();
  if (given !== null) history.replaceState(null, "", location.pathname);
  const key = given ?? storedKey();
  if (!key) return askForKey();
  return signIn(key).catch((error) => askForKey(RequestError.from(error).message));
}

/** @param {string} [problem] */
function askForKey(problem) {
  return new Promise((resolve) => {
    const earlier = problem ? notice("bad", problem) : null;
    const fields = [earlier, field("API key", "key", { type: "password", required: true, autofocus: true })];
    const keyForm = form(fields, [submitButton("Sign in", "primary wide")], (values) => {
      earlier?.remove();
      return signIn(values.text("key") ?? "").then(resolve);
    });
    const help = "The key decides the org and the environment. It is kept in this tab only.";
    const title = h("h1", {}, "Sign in to the console");
    fill(document.body, h("main", "alone stack", brand(), title, keyForm, h("p", "small muted", help)));
  });
}
