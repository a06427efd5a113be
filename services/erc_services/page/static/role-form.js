// The form that assigns roles to the speakers of one uploaded file.

import { createElement, setChildren } from "./dom.js";

const ROLE_CHOICES = {
  "": "As the file says, or unknown",
  "customer,agent": "The customer is on the left channel or speaks first; the agent is on the right or second",
  "agent,customer": "The agent is on the left channel or speaks first; the customer is on the right or second",
  customer: "The customer alone",
};

export class RoleForm {
  element = createElement("div", { class: "role-form", role: "group", "aria-label": "Roles", hidden: true });

  /** `onSubmit` is called with the file and its list of roles. */
  constructor(onSubmit, onCancel) {
    Object.assign(this, { onSubmit, onCancel });
    this.element.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && event.target.matches("input")) this.element.querySelector(".primary").click();
      else if (event.key === "Escape") this.#cancel();
      else return;
      event.preventDefault();
    });
  }

  open(file) {
    const drawChoice = ([value, label]) => createElement("label", {}, createElement("input", { type: "radio", name: "roles", value, checked: !value }), label);
    const submit = () => this.onSubmit(file, this.element.querySelector(":checked").value.split(",").filter(Boolean));
    setChildren(
      this.element,
      createElement("fieldset", {}, createElement("legend", {}, "Who is who in ", createElement("bdi", {}, file.name), "?"), Object.entries(ROLE_CHOICES).map(drawChoice)),
      createElement("button", { class: "primary", click: submit }, "Analyse"),
      createElement("button", { class: "secondary", click: () => this.#cancel() }, "Cancel"),
    );
    this.element.hidden = false;
    this.element.querySelector("input").focus();
  }

  close() {
    this.element.hidden = true;
    setChildren(this.element);
  }

  #cancel() {
    this.close();
    this.onCancel();
  }
}
