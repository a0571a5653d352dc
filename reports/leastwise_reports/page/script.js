// The heat map and its details. Text from plugins enters the page only as text nodes and attribute values.
"use strict";

const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const problems = new Map(data.problems.map((problem) => [problem.name, { ...problem, runs: new Map() }]));
for (const values of data.runs) {
  const run = Object.fromEntries(data.fields.map((field, k) => [field, values[k]]));
  problems.get(run.problem).runs.set(run.label, run);
}

function makeElement(tag, attributes, ...children) {
  const isSvg = ["svg", "polyline", "text", "path"].includes(tag);
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// Filtering and sorting

const sortOrders = new Map();
const VERDICT_ORDER = ["false-success", "crashed", "timed-out", "failed", "other-minimum", "solved"];
const parseTerms = (id) => getElement(id).value.toLowerCase().split(/[\s,]+/).filter(Boolean);

function sortRows(rows, order) {
  if (!order) return rows;
  if (order.label === null) return rows.sort((a, b) => order.sign * a.name.localeCompare(b.name, "en", { numeric: true }));
  const getSortKey = (problem) => {
    const run = problem.runs.get(order.label);
    return run && VERDICT_ORDER.includes(run.verdict) ? order.sign * (run.digits + VERDICT_ORDER.indexOf(run.verdict) / 1000) : 1000;
  };
  return rows.sort((a, b) => getSortKey(a) - getSortKey(b));
}

function makeHeading(map, label) {
  const order = sortOrders.get(map);
  const button = makeElement("button", { title: label ?? "" }, label ?? "Problem");
  const cell = makeElement("th", { scope: "col" }, button);
  if (order?.label === label) cell.setAttribute("aria-sort", order.sign > 0 ? "ascending" : "descending");
  button.onclick = () => {
    const column = cell.cellIndex;
    sortOrders.set(map, { label, sign: order?.label === label ? -order.sign : 1 });
    drawHeatMap(map);
    map.querySelectorAll("thead button")[column].focus({ preventScroll: true });
  };
  return cell;
}

function makeCell(run) {
  if (!run) return makeElement("td", {});
  const hasAnswer = !["crashed", "timed-out", "not-applicable"].includes(run.verdict);
  const percent = Math.max(0, Math.min(100, ((run.digits - 4) / 12) * 100)).toFixed(0);
  const title = `${run.label} on ${run.problem}: ${run.verdict}`;
  const text = hasAnswer ? (Math.floor(run.digits * 10 + 1e-6) / 10).toFixed(1) : "";
  const button = makeElement("button", { class: `cell ${run.verdict}`, style: `--digits-fraction:${percent}%`, title }, text);
  button.onclick = () => showDetails(run);
  return makeElement("td", {}, button);
}

function drawHeatMap(map) {
  const kind = map.dataset.kind;
  const [solverTerms, problemTerms, verdict] = [parseTerms("solver-filter"), parseTerms("problem-filter"), getElement("verdict").value];
  const labels = data.columns[kind].filter((label) => !solverTerms.length || solverTerms.some((term) => label.toLowerCase().includes(term)));
  const isSelected = (problem) =>
    problem.kind === kind &&
    problemTerms.every((term) => [problem.name, ...problem.tags].some((word) => word.toLowerCase().includes(term))) &&
    labels.some((label) => !verdict || problem.runs.get(label)?.verdict === verdict);
  const rows = ["", kind].includes(getElement("kind").value) ? sortRows([...problems.values()].filter(isSelected), sortOrders.get(map)) : [];
  const body = makeElement("tbody", {});
  for (const { name, runs } of rows) {
    const breakable = name.split(/(?<=\/)|(?=[@+])/).flatMap((part) => [part, makeElement("wbr", {})]);
    body.append(makeElement("tr", {}, makeElement("th", { scope: "row" }, ...breakable), ...labels.map((label) => makeCell(runs.get(label)))));
  }
  const head = makeElement("thead", {}, makeElement("tr", {}, ...[null, ...labels].map((label) => makeHeading(map, label))));
  map.querySelector("table").replaceChildren(head, body);
  map.hidden = !rows.length;
  return rows.length;
}

function drawHeatMaps() {
  const shownCount = [...document.querySelectorAll(".heat-map")].reduce((count, map) => count + drawHeatMap(map), 0);
  getElement("shown-count").value = `${shownCount} of ${problems.size} problems`;
}

// Details of one run

const formatNumber = (value, digits = 3) => {
  if (value === null) return null;
  const isFixed = value === 0 || (Math.abs(value) >= 1e-3 && Math.abs(value) < 1e5);
  return isFixed ? String(Number(value.toPrecision(digits))) : value.toExponential(digits - 1);
};

function makeHistoryPlot(run, runs) {
  const points = runs.flatMap((other) => other.history);
  const costs = points.map(([, cost]) => cost);
  const [minCost, maxCost] = [Math.min(...costs), Math.max(...costs)];
  // As in the history figures: costs have 12 digits, and ε² of the start is rounding error.
  const floor = Math.max(1e-11 * minCost, 1e-30 * maxCost, 1e-200);
  const maxExcess = Math.max(maxCost - minCost, 10 * floor);
  const maxWork = Math.max(10, ...points.map(([work]) => work));
  const toPixels = ([work, cost]) => [
    55 + (440 * Math.log(Math.max(work, 1))) / Math.log(maxWork),
    150 - (140 * Math.log(Math.max(cost - minCost, floor) / floor)) / Math.log(maxExcess / floor),
  ];
  const lines = [...runs.filter((other) => other !== run), run].map((other) => makeElement("polyline", { points: other.history.map(toPixels).join(" ") }));
  const makeLabel = (x, y, anchor, text) => makeElement("text", { x, y, "text-anchor": anchor }, text);
  return makeElement(
    "svg", { viewBox: "0 0 500 175", role: "img", "aria-label": "Convergence history" },
    makeElement("path", { d: "M55 5V153H497" }), ...lines,
    makeLabel(50, 15, "end", formatNumber(maxExcess, 1)), makeLabel(50, 152, "end", formatNumber(floor, 1)), makeLabel(55, 169, "middle", "1"),
    makeLabel(275, 169, "middle", "excess cost against evaluations; other solvers in grey"), makeLabel(497, 169, "end", String(maxWork)),
  );
}

function showDetails(run) {
  const problem = problems.get(run.problem);
  const calls = [[run.nfev, "residual"], [run.njev, "Jacobian"], [run.nhev, "Hessian"]].filter(([count]) => count);
  const properties = {
    "Reported status": run.success === null ? null : `${run.success ? "success" : "failure"} (${run.status}). ${run.message}`,
    Backend: run.backend,
    Cost: formatNumber(run.cost, 12),
    [problem.reference === "known" ? "Reference cost" : "Lowest found"]: formatNumber(problem.cost, 12),
    "Backward error": formatNumber(run.backward_error),
    "‖I − QᵀQ‖": formatNumber(run.orthogonality_loss),
    "KKT residual": formatNumber(run.kkt_residual),
    Iterations: run.iterations || null,
    Evaluations: calls.map((call) => call.join(" ")).join(", "),
    Time: run.seconds ? `${formatNumber(run.seconds * 1e3)} ms, ${run.timed_alone ? "timed alone" : "timed concurrently"}` : null,
    x: run.x.length === problem.unknowns ? run.x.map((value) => formatNumber(value, 10)).join(", ") : null,
    Problem: problem.rows === null ? null : `${problem.rows} × ${problem.unknowns}` + (problem.cond ? `, κ = ${formatNumber(problem.cond, 2)}` : ""),
    Tags: problem.tags.join(", "),
    Source: problem.source,
  };
  const rows = Object.entries(properties).filter(([, value]) => value);
  getElement("details").querySelector("div").replaceChildren(
    makeElement("h3", { id: "details-title" }, `${run.label} on ${run.problem}`),
    makeElement("p", {}, makeElement("span", { class: `badge ${run.verdict}` }, run.verdict.replace("-", " ")), run.reason),
    makeElement("dl", { class: "properties" }, ...rows.map(([name, value]) => makeElement("div", {}, makeElement("dt", {}, name), makeElement("dd", {}, value)))),
    run.history.length > 1 ? makeHistoryPlot(run, [...problem.runs.values()]) : "",
  );
  getElement("details").showModal();
}

// Event handlers

document.querySelector(".filters").oninput = drawHeatMaps;
getElement("details").onclick = (event) => event.target === getElement("details") && getElement("details").close();
for (const link of document.querySelectorAll("[data-show]")) {
  link.onclick = () => {
    getElement("verdict").value = link.dataset.show;
    drawHeatMaps();
  };
}
for (const figure of document.querySelectorAll("figure")) {
  figure.onpointerover = figure.onpointerleave = (event) => {
    const series = event.target.closest("[data-series]")?.dataset.series;
    for (const part of figure.querySelectorAll("[data-series]")) {
      part.classList.toggle("dimmed", series !== undefined && part.dataset.series !== series);
    }
  };
}
drawHeatMaps();
