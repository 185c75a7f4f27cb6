"use strict";

const report = JSON.parse(document.getElementById("report").textContent);
const COLOURS = ["#4c78a8", "#59a14f", "#d9822b", "#8a6bb1", "#3f9c9c", "#c8594f", "#8c7b6b", "#b4638d"];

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

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children);
  return made;
}

function showFigures(figures) {
  byId("figures").append(...figures.map(([name, value]) => element("div", element("dt", name), element("dd", value))));
}

// A column is a title, a field of the rows, and a function that formats it. Text sorts upwards at first.
function showTable(id, rows, firstSorted, columns) {
  const headings = columns.map(([title]) => element("th", title && element("button", title))), body = element("tbody");
  const sortBy = (index) => {
    const field = columns[index][1], was = headings[index].getAttribute("aria-sort");
    const ascends = was ? was === "descending" : typeof rows[0]?.[field] === "string";
    headings.forEach((each) => each.removeAttribute("aria-sort"));
    headings[index].setAttribute("aria-sort", ascends ? "ascending" : "descending");
    const value = (row) => row[field] ?? Infinity;
    const sorted = [...rows].sort((a, b) => (ascends ? 1 : -1) * ((value(a) > value(b)) - (value(a) < value(b))));
    body.replaceChildren(...sorted.map((row) => element("tr", ...columns.map(([, name, format]) => element("td", format(row[name]))))));
  };
  headings.forEach((heading, index) => heading.querySelector("button")?.addEventListener("click", () => sortBy(index)));
  byId(id).append(element("thead", element("tr", ...headings)), body);
  byId(id).parentElement.hidden = !rows.length;
  sortBy(firstSorted);
}
