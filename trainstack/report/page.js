// Draws a report. Users' text goes in through textContent, or escaped for Plotly, which reads tags.
const report = JSON.parse(document.getElementById("data").textContent);
const { rows, columns } = report;
const $ = (selector) => document.querySelector(selector);
const [GREEN, BLUE, GREY] = ["#1b8a3a", "#1f62c4", "#8d97a8"];
const valueOf = (row, key) => (Object.hasOwn(row, key) ? row[key] : null);
const isNumber = (value) => typeof value === "number";
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const settings = (row) => report.axes.filter((axis) => valueOf(row, axis) !== null).map((axis) => `${axis}=${row[axis]}`.slice(0, 100));
// A legend has no room for whole commands, so there such runs go by their names.
const short = (text) => (text.length > 60 ? "" : text);
const label = (row) => [row.name, ...settings(row)].map(plain).join("<br>");
const spend = rows.some((row) => row.cost > 0) ? "cost" : "seconds";
let best = null;
let frontier = [];
let sorted = { column: null, sign: 1 };

function show(column, value) {
  if (!isNumber(value)) return String(value ?? "").slice(0, column === "commit" ? 10 : undefined);
  if (column === "cost") return `$${value.toFixed(value > 0 && value < 0.1 ? 4 : 2)}`;
  return Number.isInteger(value) || Math.abs(value) >= 1e4 ? Math.round(value).toLocaleString("en") : `${+value.toPrecision(4)}`;
}

function plot(id, traces, x, y, legend = false) {
  const axis = (text) => ({ title: { text: plain(text) }, gridcolor: "#eceef2", zeroline: false, automargin: true });
  const layout = { xaxis: axis(x), yaxis: axis(y), margin: { t: 10, r: 10, b: 40, l: 50 }, showlegend: legend, hovermode: "closest", legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" } };
  Plotly.react(id, traces, layout, { responsive: true, displayModeBar: false });
}

function drawTradeoff() {
  const metric = $("#result").value;
  const score = (row) => ($("#direction").value === "max" ? row[metric] : -row[metric]);
  const scored = rows.filter((row) => row.state === "succeeded" && !report.diverged.includes(row.name) && isNumber(valueOf(row, metric)) && isNumber(row[spend]));
  frontier = [];
  for (const row of scored.sort((a, b) => a[spend] - b[spend] || score(b) - score(a))) {
    if (!frontier.length || score(row) > score(frontier.at(-1))) frontier.push(row);
  }
  best = frontier.at(-1) ?? null;
  const points = (chosen, color, size, mode = "markers") => ({
    x: chosen.map((row) => row[spend]), y: chosen.map((row) => row[metric]), text: chosen.map(label),
    mode, marker: { color, size }, line: { color, shape: "hv" }, hoverinfo: "x+y+text",
  });
  const traces = [points(scored, GREY, 7), points(frontier, BLUE, 9, "lines+markers"), points(frontier.slice(-1), GREEN, 14)];
  plot("scatter", traces, spend === "cost" ? "cost (US dollars)" : "seconds (these runs have no price)", metric);
}

function drawCurves() {
  const metric = $("#curve").value;
  const curveOf = (row) => valueOf(report.curves[row.name] ?? {}, metric);
  const drawn = rows.filter(curveOf);
  const few = drawn.length <= 8;
  const trace = (chosen, line) => {
    const points = chosen.flatMap((row) => [...curveOf(row).map(([x, y]) => [x, y, row]), [null, null, row]]);
    const labels = new Map(chosen.map((row) => [row, label(row)]));
    return { x: points.map((one) => one[0]), y: points.map((one) => one[1]), text: points.map((one) => labels.get(one[2])), mode: "lines", line, hoverinfo: "x+y+text", name: plain(chosen.map((row) => short(settings(row).join(" ")) || row.name)[0]) };
  };
  const others = drawn.filter((row) => row !== best);
  const colours = [BLUE, "#d9822b", "#8e44ad", "#b3261e", "#14919b", "#795548", "#c2549d", GREY];
  const traces = few ? others.map((row, index) => trace([row], { color: colours[index], width: 1.5 })) : [trace(others, { color: "rgba(110,122,142,0.3)", width: 1 })];
  if (drawn.includes(best)) traces.push(trace([best], { color: GREEN, width: 3 }));
  plot("lines", traces, "step", metric, few);
}

function compare(a, b) {
  const [left, right] = [valueOf(a, sorted.column), valueOf(b, sorted.column)];
  if (left === null || right === null) return (left === null) - (right === null);
  return sorted.sign * (isNaN(left - right) ? String(left).localeCompare(String(right)) : left - right);
}

function drawTable() {
  const shown = columns.filter((column) => rows.some((row) => (valueOf(row, column) ?? "") !== ""));
  const numeric = new Set(shown.filter((column) => rows.some((row) => isNumber(valueOf(row, column)))));
  const make = (tag, column) => Object.assign(document.createElement(tag), { className: numeric.has(column) ? "number" : "" });
  $("thead tr").replaceChildren(...shown.map((column) => {
    const [head, button] = [make("th", column), Object.assign(document.createElement("button"), { textContent: column })];
    if (sorted.column === column) head.setAttribute("aria-sort", sorted.sign > 0 ? "ascending" : "descending");
    button.onclick = () => {
      sorted = { column, sign: sorted.column === column ? -sorted.sign : 1 };
      drawTable();
      $("th[aria-sort] button").focus({ preventScroll: true });
    };
    head.append(button);
    return head;
  }));
  const body = document.createElement("tbody");
  for (const row of sorted.column ? [...rows].sort(compare) : rows) {
    const line = body.insertRow();
    line.classList.toggle("best", row === best);
    line.classList.toggle("frontier", frontier.includes(row));
    line.classList.toggle("bad", ["failed", "timed-out", "lost"].includes(row.state) || report.diverged.includes(row.name));
    line.append(...shown.map((column) => Object.assign(make("td", column), { textContent: show(column, valueOf(row, column)), title: valueOf(row, column) ?? "" })));
  }
  $("tbody").replaceWith(body);
}

function draw() {
  if (!$("#tradeoff").hidden) drawTradeoff();
  if (!$("#history").hidden) drawCurves();
  drawTable();
  const states = [...new Set(rows.map((row) => row.state))].map((state) => `${rows.filter((row) => row.state === state).length} ${state}`);
  const total = spend === "cost" ? `, for about ${show("cost", rows.reduce((sum, row) => sum + row.cost, 0))}` : "";
  const winner = best ? ` Best by ${$("#result").value}${$("#result").value === report.atBest ? " at its best" : ""}: ${best.name} ${settings(best).length > 6 ? "" : settings(best).join(" ")}` : "";
  $("#summary").textContent = `${states.join(", ")}${total}.${winner}`;
}

function offer(id, section, names, chosen) {
  $(id).append(...names.map((name) => new Option(name, name, false, name === chosen)));
  $(section).hidden = !names.length;
}

document.title = $("h1").textContent = report.title;
$("#warnings").textContent = report.warnings.join("\n");
offer("#result", "#tradeoff", report.results.filter((key) => rows.some((row) => isNumber(valueOf(row, key)))), report.goal?.metric);
offer("#curve", "#history", [...new Set(Object.values(report.curves).flatMap(Object.keys))], report.goal?.metric);
const usualDirection = () => (new RegExp(report.lowerIsBetter, "i").test($("#result").value) ? "min" : "max");
$("#direction").value = report.goal?.direction ?? usualDirection();
$("#result").onchange = () => {
  $("#direction").value = usualDirection();
  draw();
};
$("#direction").onchange = $("#curve").onchange = draw;
draw();
