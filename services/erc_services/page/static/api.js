// HTTP requests to the dashboard's routes.

/** Relative to this file, so that a proxy may serve the page under any path. */
export function getServerUrl(path) {
  return Object.assign(new URL(`../${path}`, import.meta.url), { username: "", password: "" });
}

/** Returns the response to a request for `path`, or throws an `Error` whose message is meant for the user. */
export async function sendRequest(path, options = {}) {
  const response = await fetch(getServerUrl(path), options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("the server did not answer");
  });
  if (response.ok) return response;
  const isOwnMessage = response.headers.get("Content-Type")?.startsWith("text/plain");
  throw new Error(isOwnMessage ? (await response.text()).trim() : `the server answered with status ${response.status}`);
}

/** `signal` aborts the request, which then throws an `AbortError`. */
export async function getJson(path, signal) {
  return (await sendRequest(path, { signal })).json();
}

export function postJson(path, body) {
  return sendRequest(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
}
