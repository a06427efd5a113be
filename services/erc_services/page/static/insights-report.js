// The entry point of the insights' report. Its data is JSON in the file.

import { createElement } from "./dom.js";
import { drawInsights } from "./insights-view.js";
import { drawTopBar } from "./screen.js";

const reportedInsights = JSON.parse(document.querySelector("script[data-insights]").textContent);
const printButton = createElement("button", { class: "secondary", click: () => print() }, "Print");

document.title = "erc-stream insights";
document.body.append(drawTopBar("Insights", printButton), createElement("main", { class: "insights-report" }, createElement("div", { class: "insights" }, drawInsights(reportedInsights))));
