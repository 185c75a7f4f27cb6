const [LEFT, RIGHT, TOP, BOTTOM] = [85, 1120, 40, 220];
const ALARM = COLOURS[5];
const label = (text, x, y, anchor, more) => shape("text", {x, y, "text-anchor": anchor, ...more}, text);

// Returns a step of 1, 2 or 5 times a power of ten, in the unit that the labels will have.
function roundStep(least, base) {
  const unit = base ** Math.floor(Math.log(Math.max(least, 1)) / Math.log(base));
  return unit * [1, 2, 5, 10, 20, 50, 100, 200, 500, base].find((factor) => factor * unit >= least);
}

function timeTicks(first, last) {
  const steps = [1e3, 1e4, 6e4, 6e5, 36e5, 216e5, ...[1, 2, 7, 14, 30, 91, 365].map((days) => days * 864e5)];
  const step = steps.find((each) => (last - first) / each <= 8) ?? (last - first) / 8, ticks = [];
  for (let ms = Math.ceil(first / step) * step; ms <= last; ms += step) ticks.push(ms);
  return (ticks.length ? ticks : [first]).map((ms) => [ms, moment(ms).slice(0, step >= 864e5 ? 10 : step >= 6e4 ? 16 : 19)]);
}

function dot(backup, cx, cy, colour, text, isCrowded) {
  const stroke = backup.shrunk ? ALARM : colour, r = backup.shrunk ? 5 : isCrowded ? 1.5 : 3.5;
  const hint = `${moment(backup.taken_at_ms)}, ${backup.kind}${backup.shrunk ? ", shrunk" : ""}: ${text}`;
  return shape("circle", {cx, cy, r, stroke, "stroke-width": 1.5, fill: backup.kind === "full" ? stroke : "#fff"}, shape("title", {}, hint));
}

// A line is a title, a field of the backups, and a colour.
function chart(backups, lines, format, base) {
  const [first, last] = [backups[0].taken_at_ms, backups.at(-1).taken_at_ms];
  const peak = backups.reduce((most, backup) => Math.max(most, ...lines.map(([, field]) => backup[field] ?? 0)), 1);
  const step = roundStep(peak / 4, base), levels = Array.from({length: Math.ceil(peak / step) + 1}, (_, index) => index * step);
  const x = (ms) => LEFT + 15 + (RIGHT - LEFT - 60) * (last > first ? (ms - first) / (last - first) : 0.5);
  const y = (value) => BOTTOM - (BOTTOM - TOP) * value / levels.at(-1);
  const made = shape(
    "svg", {viewBox: "0 0 1150 250", class: "chart", role: "img", "aria-label": `${lines.map(([title]) => title).join(" and ")} over time`},
    ...levels.flatMap((level) => [shape("path", {d: `M${LEFT} ${y(level)}H${RIGHT}`, stroke: "#d9dee5"}), label(format(level), LEFT - 6, y(level) + 4, "end")]),
    ...timeTicks(first, last).map(([ms, text]) => label(text, x(ms), BOTTOM + 20, "middle")),
  );
  lines.forEach(([title, field, colour], index) => {
    const known = backups.filter((backup) => backup[field] !== null), at = (backup) => [x(backup.taken_at_ms), y(backup[field])];
    made.append(
      label(title, LEFT + 170 * index, 22, "start", {fill: colour, "font-weight": 600}),
      shape("polyline", {points: known.map(at).join(" "), fill: "none", stroke: colour, "stroke-width": 1.5}),
    );
    known.forEach((backup) => made.append(dot(backup, ...at(backup), colour, format(backup[field]), known.length > 120)));
  });
  return made;
}

function showName(name, index) {
  const backups = report.backups.filter((backup) => backup.name === name), table = element("table"), box = element("div", table);
  [table.id, box.className] = [`backups-${index}`, "scrolling"];
  byId("names").append(element(
    "section", element("h2", name),
    chart(backups, [["Dataset, as an RDB", "rdb_bytes", COLOURS[0]], ["Stored", "bytes", COLOURS[2]]], size, 1024),
    chart(backups, [["Keys", "keys", COLOURS[1]]], count, 1000),
    element("details", element("summary", "List the backups"), box),
  ));
  showTable(table.id, backups, 0, [
    ["Taken", "taken_at_ms", moment], ["Kind", "kind", String], ["Keys", "keys", (keys) => keys === null ? "unknown" : count(keys)],
    ["Dataset", "rdb_bytes", size], ["Stored", "bytes", size], ["Shrunk", "shrunk", (shrunk) => shrunk ? "yes" : ""],
  ]);
}

document.title = byId("store").textContent = `Backups in ${report.store}`;
if (report.backups.length) {
  byId("about").textContent = "Times are in UTC. A hollow point is a differential backup, and a red one is flagged as shrunk.";
  showFigures([
    ["Backups", count(report.backups.length)], ["Stored in all", size(report.backups.reduce((sum, each) => sum + each.bytes, 0))],
    ["Newest", moment(report.backups.reduce((newest, each) => Math.max(newest, each.taken_at_ms), 0)).slice(0, 16)],
  ]);
} else {
  byId("about").textContent = "There are no backups.";
}
[...new Set(report.backups.map((backup) => backup.name))].forEach(showName);
