// Supervisors' notes on a call, and the form that adds one.

import { createElement } from "./dom.js";
import { formatDateTime } from "./format.js";

const MAX_NOTE_LENGTH = 2000;

export function drawNotes(actions) {
  return actions
    .filter((action) => action.kind === "note")
    .map((note) =>
      createElement(
        "div",
        { class: "supervisor-note" },
        createElement("p", { dir: "auto" }, note.value),
        createElement("span", { class: "extent" }, note.user && [createElement("bdi", {}, note.user), " · "], formatDateTime(note.time)),
      ),
    );
}

/** `saveAction` resolves to whether the action was saved. The text stays in the form if it was not. */
export function drawNoteForm(saveAction) {
  const input = createElement("input", { maxlength: MAX_NOTE_LENGTH, placeholder: "Add a note", "aria-label": "Note", autocomplete: "off", dir: "auto" });
  const submit = async (event) => {
    event.preventDefault();
    if (input.readOnly || !input.value.trim()) return;
    input.readOnly = true;
    if (await saveAction({ kind: "note", text: input.value.toWellFormed() })) input.value = "";
    input.readOnly = false;
  };
  return createElement("form", { class: "note-form", hidden: true, submit }, input, createElement("button", { class: "secondary" }, "Add note"));
}
