// The Try it panel: the demo calls, a file, or the microphone. dashboard/try_it.py describes the protocol.

import { createElement, setChildren, setText } from "./dom.js";
import { openSocket } from "./feed.js";
import { openMicrophone } from "./microphone.js";
import { drawIcon } from "./icons.js";
import { RoleForm } from "./role-form.js";
import { capitalize } from "./format.js";

const UPLOAD_BLOCK_BYTES = 256 * 1024;

export class TryIt {
  #stopTrial = null;
  #roleForm = new RoleForm((file, roles) => this.#playFile(file, roles), () => this.button.focus());
  #fileInput = createElement("input", { type: "file", hidden: true, change: () => this.#openRoleForm(this.#fileInput.files[0]) });
  #progress = createElement("span", { role: "status" });
  #notices = createElement("ul", { class: "trial-notices", "aria-label": "How the file was read" });
  #levelMeter = createElement("meter", { hidden: true, "aria-label": "Microphone level" });
  #stopButton = createElement("button", { class: "secondary", hidden: true, click: () => this.#stopTrial?.() }, "Stop");
  #demoButton = createElement("button", { class: "secondary", click: () => this.#playDemo() }, "Play the demo calls");
  #options = createElement("div", { class: "trial-options" });

  /** `onConversation` receives the name of each conversation to open in the call view. */
  constructor(onConversation) {
    this.onConversation = onConversation;
    const click = () => {
      this.#setOptionsVisible(this.#options.hidden);
      this.#demoButton.focus();
    };
    this.button = createElement("button", { class: "primary", hidden: true, click }, "Try it");
    const drawOption = (control, ...description) => createElement("div", {}, control, createElement("p", {}, description));
    setChildren(
      this.#options,
      drawOption(this.#demoButton, "Two synthetic calls: one stays calm, and one goes wrong."),
      drawOption(
        createElement("button", { class: "secondary", click: () => this.#fileInput.click() }, "Choose a file"),
        "Or drop a recording or a transcript on this page: any file that erc-stream analyze reads.",
        this.#fileInput,
      ),
      drawOption(
        createElement("button", { class: "secondary", click: () => this.#startMicrophone() }, "Use the microphone"),
        "Your words and tone of voice are read, and everyone on this dashboard sees the result.",
      ),
    );
    this.element = createElement(
      "section",
      { class: "try-it", "aria-label": "Try it" },
      this.#options,
      this.#roleForm.element,
      createElement("div", { class: "progress" }, drawIcon("logo"), this.#progress, this.#levelMeter, this.#stopButton),
      this.#notices,
    );
    this.#setOptionsVisible(false);
    addEventListener("dragover", (event) => event.preventDefault());
    addEventListener("drop", (event) => {
      event.preventDefault();
      if (this.button.hidden) return;
      if (event.dataTransfer.files.length > 1) this.#showProgress("Drop one file at a time.", true);
      else this.#openRoleForm(event.dataTransfer.files[0]);
    });
  }

  /** A page that opens on an empty wall shows the options at once. */
  setAvailable(isAllowed, isWallEmpty) {
    if (isAllowed === this.button.hidden) this.#setOptionsVisible(isAllowed && isWallEmpty);
    this.button.hidden = !isAllowed;
  }

  #setOptionsVisible(isVisible) {
    this.#options.hidden = !isVisible;
    this.button.setAttribute("aria-expanded", isVisible);
  }

  #showProgress(text, isError = false) {
    setText(this.#progress, text);
    this.element.classList.toggle("failed", isError);
  }

  #playDemo() {
    this.#startTrial({ type: "demo" }, "Playing the demo calls at four times their pace.", { opensEveryConversation: true });
  }

  #openRoleForm(file) {
    if (!file) return;
    this.#fileInput.value = "";
    this.#setOptionsVisible(false);
    if (!this.#stopTrial) this.#showProgress("");
    this.#roleForm.open(file);
  }

  #playFile(file, roles) {
    const request = { type: "file", name: file.name, size: file.size, roles };
    const onOpen = async (socket) => {
      for (let offset = 0; offset < file.size && socket.readyState === WebSocket.OPEN; offset += UPLOAD_BLOCK_BYTES) {
        socket.send(await file.slice(offset, offset + UPLOAD_BLOCK_BYTES).arrayBuffer());
        while (socket.bufferedAmount > 4 * UPLOAD_BLOCK_BYTES && socket.readyState === WebSocket.OPEN) {
          await new Promise((resolve) => setTimeout(resolve, 20));
        }
      }
    };
    this.#startTrial(request, `Reading ${file.name}.`, { onOpen });
  }

  async #startMicrophone() {
    let microphone;
    try {
      microphone = await openMicrophone();
    } catch (error) {
      this.#showProgress(error.message, true);
      return;
    }
    const onOpen = (socket, stop) => {
      const onAudio = (samples, level) => {
        this.#levelMeter.value = level;
        if (socket.readyState === WebSocket.OPEN) socket.send(samples);
      };
      microphone.startCapture(onAudio, () => stop("The microphone was unplugged."));
    };
    this.#startTrial({ type: "microphone", rate: microphone.rate }, "Listening to your microphone.", { onOpen, onStop: microphone.close });
    this.#levelMeter.hidden = false;
  }

  /** One trial at a time. `onOpen` receives the socket and a function that stops the trial. `onStop` is always called. */
  #startTrial(request, progressText, { onOpen, onStop, opensEveryConversation }) {
    this.#stopTrial?.();
    this.#roleForm.close();
    setChildren(this.#notices);
    const socket = openSocket("try");
    const stop = (errorMessage) => {
      socket.onopen = socket.onmessage = socket.onclose = null;
      socket.close();
      onStop?.();
      if (document.activeElement === this.#stopButton) this.button.focus();
      this.#stopTrial = null;
      this.#stopButton.hidden = this.#levelMeter.hidden = true;
      this.#showProgress(errorMessage ?? "", Boolean(errorMessage));
    };
    let hasOpenedConversation = false;
    socket.onopen = async () => {
      socket.send(JSON.stringify(request));
      try {
        await onOpen?.(socket, stop);
      } catch {
        stop("That could not be read. Choose a file, not a directory.");
      }
    };
    socket.onmessage = ({ data }) => {
      const { conversation, error, notices } = JSON.parse(data);
      if (notices) setChildren(this.#notices, notices.map((notice) => createElement("li", {}, notice)));
      else if (error) stop(request.name && error.startsWith(request.name) ? error : capitalize(error));
      else if (opensEveryConversation || !hasOpenedConversation) this.onConversation(conversation);
      hasOpenedConversation ||= Boolean(conversation);
    };
    socket.onclose = ({ code, reason }) => stop(code === 1000 ? null : capitalize(reason || "the connection to the server was lost"));
    this.#stopTrial = stop;
    this.#setOptionsVisible(false);
    this.#showProgress(progressText);
    this.#stopButton.hidden = false;
    this.#stopButton.focus();
  }
}
