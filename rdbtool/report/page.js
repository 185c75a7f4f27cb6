"use strict";

const report = JSON.parse(document.getElementById("report").textContent);
const CHART = {displayModeBar: false, responsive: true};
const FONT = {family: "system-ui, sans-serif", size: 13, color: "#1f2933"};
const COLOURS = ["#4c78a8", "#59a14f", "#d9822b", "#8a6bb1", "#3f9c9c", "#c8594f", "#8c7b6b", "#b4638d"];
const TITLES = {
  big_keys: "Big keys", hot_keys: "Hot keys", cold_data: "Cold data", no_ttl: "No TTL",
  expiry_avalanche: "Expiry avalanche", slot_skew: "Slot skew",
};

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const moment = (ms) => Math.abs(ms) > 8e15 ? `${ms} ms` : new Date(ms).toISOString().replace("T", " ").slice(0, -5) + " UTC";

function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${"KMGT"[power - 1]}iB` : `${bytes} B`;
}

function duration(ms) {
  const units = [[31536e6, "y"], [864e5, "d"], [36e5, "h"], [6e4, "m"], [1e3, "s"]];
  const [length, unit] = units.find(([each]) => ms >= each) ?? units[4];
  return `${Number((ms / length).toFixed(1))}${unit}`;
}

// Text always goes in as a text node.
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// Plotly takes some tags in a label for markup.
const plain = (text) => text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);

function showHeader() {
  document.title = byId("source").textContent = report.source;
  const written = report.created_at_ms === null ? "" : ` on ${moment(report.created_at_ms)}`;
  byId("origin").textContent = `Written by ${report.producer ?? "an unknown server"}${written}. ${report.warnings.join(" ")}`;
  const figures = [
    ["Keys", count(report.keys)], [`Memory in ${report.memory_target}`, size(report.memory_bytes)],
    ["In the file", size(report.bytes)], ["With a TTL", count(report.expires)],
  ];
  byId("figures").append(...figures.map(([name, value]) => element("div", element("dt", name), element("dd", value))));
}

function showFindings() {
  const cards = report.findings.map((finding) => {
    const advice = element("p", finding.advice);
    advice.className = "note";
    const examples = element("p", ...finding.examples.map((name) => element("code", name)));
    return element("article", element("h3", TITLES[finding.kind]), element("p", finding.summary), examples, advice);
  });
  byId("findings").append(...(cards.length ? cards : [element("p", "Nothing stands out.")]));
}

function prefixTree() {
  const node = (label) => ({label, keys: 0, memory: 0, expires: 0, children: new Map()});
  const root = node("all keys");
  const add = (path, prefix) => {
    let at = root;
    for (const label of [null, ...path]) {
      if (label !== null && !at.children.has(label)) at.children.set(label, node(label));
      at = label === null ? at : at.children.get(label);
      at.keys += prefix.keys, at.memory += prefix.memory_bytes, at.expires += prefix.expires;
    }
  };
  for (const prefix of report.heaviest_prefixes) {
    const segments = prefix.pattern.match(/[^:/|]*[:/|]|[^:/|]+/g) ?? ['""'];
    add(segments.map((_, depth) => segments.slice(0, depth + 1).join("") + "*".repeat(depth + 1 < segments.length)), prefix);
  }
  const memory = report.memory_bytes - report.memory_overhead_bytes - root.memory;
  if (report.keys > root.keys) add(["(smaller prefixes)"], {keys: report.keys - root.keys, memory_bytes: memory, expires: report.expires - root.expires});
  return root;
}

function showTreemap() {
  const trace = {ids: [], parents: [], labels: [], values: [], text: []};
  const visit = (node, parent) => {
    while (parent && node.children.size === 1 && [...node.children.values()][0].keys === node.keys) {
      node = [...node.children.values()][0]; // a level with nothing to choose from
    }
    const id = String(trace.ids.length);
    const row = [id, parent, plain(node.label), node.memory, `${size(node.memory)}<br>${count(node.keys)} ${node.keys === 1 ? "key" : "keys"}, ${count(node.expires)} with a TTL`];
    Object.values(trace).forEach((column, index) => column.push(row[index]));
    node.children.forEach((child) => visit(child, id));
  };
  visit(prefixTree(), "");
  Plotly.newPlot("treemap", [{
    ...trace, type: "treemap", branchvalues: "total", maxdepth: 3, textinfo: "label+text", hoverinfo: "label+text+percent root",
    root: {color: "#eef1f5"},
  }], {margin: {t: 26, l: 0, r: 0, b: 0}, font: FONT, treemapcolorway: COLOURS}, CHART);
}

function showTimeline() {
  const steps = report.expiry_timeline;
  const origin = report.created_at_ms === null ? "this report" : "the snapshot";
  byId("lasting").textContent = `${count(report.keys - report.expires)} keys never expire.`
    + (steps.length ? ` Times are after ${origin}, in steps that widen.` : "");
  byId("timeline").hidden = !steps.length;
  if (!steps.length) return;
  let due = 0;
  const edges = (step) => [step.from_ms, step.to_ms].map((ms) => Math.log2(1 + ms / 1000));
  const x = steps.map((step) => (edges(step)[0] + edges(step)[1]) / 2);
  const ticks = [0, 1e4, 6e4, 6e5, 36e5, 216e5, 864e5, 6048e5, 2592e6, 31536e6, 31536e7, 31536e8];
  const span = (step) => `${duration(step.from_ms)} to ${duration(step.to_ms)}`;
  Plotly.newPlot("timeline", [
    {
      type: "bar", name: "keys that fall due", x, y: steps.map((step) => step.keys), marker: {color: COLOURS[0]},
      width: steps.map((step) => 0.9 * (edges(step)[1] - edges(step)[0])), hoverinfo: "text",
      hovertext: steps.map((step) => `${span(step)}: ${count(step.keys)} keys, ${size(step.memory_bytes)}`),
    },
    {
      name: "memory freed by then", x: [0, ...steps.map((step) => edges(step)[1])], yaxis: "y2", mode: "lines", hoverinfo: "y",
      y: [0, ...steps.map((step) => (due += step.memory_bytes) / report.memory_bytes)], line: {color: COLOURS[2], shape: "hv"},
    },
  ], {
    margin: {t: 30, l: 55, r: 55, b: 30}, font: FONT, legend: {orientation: "h", x: 0, y: 1.12}, dragmode: false,
    xaxis: {tickvals: ticks.map((ms) => Math.log2(1 + ms / 1000)), ticktext: ticks.map(duration)},
    yaxis: {rangemode: "tozero"}, yaxis2: {overlaying: "y", side: "right", tickformat: ".0%", range: [0, 1], showgrid: false, tickmode: "auto"},
  }, CHART);
}

function showKeys() {
  const columns = [
    ["Key", "key", String], ["Type", "type", String], ["DB", "db", String], ["Elements", "elements", count],
    ["Memory", "memory_bytes", size], ["In the file", "bytes", size],
    ["Expires", "expires_at_ms", (ms) => ms === null ? "never" : moment(ms)],
  ];
  const headings = columns.map(([title]) => element("th", element("button", title)));
  const sortBy = (index) => {
    const field = columns[index][1], was = headings[index].getAttribute("aria-sort");
    const ascends = was ? was === "descending" : index < 2;
    headings.forEach((each) => each.removeAttribute("aria-sort"));
    headings[index].setAttribute("aria-sort", ascends ? "ascending" : "descending");
    const value = (key) => key[field] ?? Infinity;
    const keys = [...report.heaviest_keys].sort((a, b) => (ascends ? 1 : -1) * ((value(a) > value(b)) - (value(a) < value(b))));
    const rows = keys.map((key) => element("tr", ...columns.map(([, name, format]) => element("td", format(key[name])))));
    byId("keys").tBodies[0].replaceChildren(...rows);
  };
  headings.forEach((heading, index) => heading.addEventListener("click", () => sortBy(index)));
  byId("keys").tHead.rows[0].append(...headings);
  sortBy(4);
}

[showHeader, showFindings, showTreemap, showTimeline, showKeys].forEach((show) => show());
