const TITLES = {
  big_keys: "Big keys", hot_keys: "Hot keys", cold_data: "Cold data", no_ttl: "No TTL",
  expiry_avalanche: "Expiry avalanche", slot_skew: "Slot skew",
};

function showHeader() {
  document.title = byId("source").textContent = report.source;
  const written = report.created_at_ms === null ? "" : ` on ${moment(report.created_at_ms)}`;
  byId("origin").textContent = `Written by ${report.producer ?? "an unknown server"}${written}. ${report.warnings.join(" ")}`;
  showFigures([
    ["Keys", count(report.keys)], [`Memory in ${report.memory_target}`, size(report.memory_bytes)],
    ["In the file", size(report.bytes)], ["With a TTL", count(report.expires)],
  ]);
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
    const segments = prefix.segments;
    add(segments.map((_, depth) => segments.slice(0, depth + 1).join("") + (depth + 1 < segments.length ? "*" : "")), prefix);
  }
  const memory = report.memory_bytes - report.memory_overhead_bytes - root.memory;
  if (report.keys > root.keys) add(["(smaller prefixes)"], {keys: report.keys - root.keys, memory_bytes: memory, expires: report.expires - root.expires});
  return root;
}

// A level that has nothing to choose from is skipped.
function childrenOf(node) {
  const collapsed = (child) => {
    const [only, other] = child.children.values();
    return only && !other && only.keys === child.keys ? collapsed(only) : child;
  };
  return [...node.children.values()].map(collapsed).filter((child) => child.memory > 0).sort((a, b) => b.memory - a.memory);
}

// Splits the nodes into two halves of about equal memory, and cuts the box across its longer side.
function tiled(nodes, [left, top, width, height]) {
  if (nodes.length < 2) return nodes.map((node) => [node, [left, top, width, height]]);
  const total = nodes.reduce((sum, node) => sum + node.memory, 0);
  let cut = 1, first = nodes[0].memory;
  while (cut < nodes.length - 1 && first + nodes[cut].memory / 2 < total / 2) first += nodes[cut++].memory;
  const across = width * first / total, down = height * first / total;
  const boxes = width > height
    ? [[left, top, across, height], [left + across, top, width - across, height]]
    : [[left, top, width, down], [left, top + down, width, height - down]];
  return [...tiled(nodes.slice(0, cut), boxes[0]), ...tiled(nodes.slice(cut), boxes[1])];
}

function tile(tag, node, box, [width, height]) {
  const facts = `${size(node.memory)}, ${count(node.keys)} ${node.keys === 1 ? "key" : "keys"}, ${count(node.expires)} with a TTL`;
  const made = element(tag, box[2] > 40 && box[3] > 20 ? element("span", `${node.label}\n${facts}`) : "");
  const [left, top, across, down] = box.map((length, index) => `${100 * length / (index % 2 ? height : width)}%`);
  Object.assign(made, {className: "tile", title: `${node.label}\n${facts}`});
  Object.assign(made.style, {left, top, width: across, height: down});
  return made;
}

// `trail` leads from the root to the prefix that fills the map.
function showTreemap(trail = [prefixTree()]) {
  const map = byId("treemap"), extent = [map.clientWidth, map.clientHeight];
  const linked = (made, to) => Object.assign(made, {onclick: () => showTreemap(to)});
  byId("trail").replaceChildren(...trail.map((node, depth) => linked(element("button", node.label), trail.slice(0, depth + 1))));
  map.replaceChildren(...tiled(childrenOf(trail.at(-1)), [0, 0, ...extent]).map(([node, box], index) => {
    const made = linked(tile("button", node, box, extent), [...trail, node]), room = [box[2] - 8, box[3] - 52];
    const inside = element("div", ...(Math.min(...room) > 20 ? tiled(childrenOf(node), [0, 0, ...room]) : []).map((each) => tile("div", ...each, room)));
    inside.className = "inside";
    made.append(inside);
    made.style.background = COLOURS[index % COLOURS.length];
    made.disabled = !node.children.size;
    return made;
  }));
}

function showTimeline() {
  const steps = report.expiry_timeline;
  const origin = report.created_at_ms === null ? "this report" : "the snapshot";
  byId("lasting").textContent = `${count(report.keys - report.expires)} keys never expire.`
    + (steps.length ? ` Times are after ${origin}, in steps that widen.` : "");
  byId("timeline").hidden = !steps.length;
  if (!steps.length) return;
  const [left, right, top, bottom] = [70, 1090, 35, 290];
  const logarithm = (ms) => Math.log2(1 + ms / 1000), peak = Math.max(...steps.map((step) => step.keys), 1);
  const x = (ms) => left + (right - left) * logarithm(ms) / logarithm(steps.at(-1).to_ms);
  const y = (share) => bottom - (bottom - top) * share;
  const label = (text, at, height, anchor, more) => shape("text", {x: at, y: height, "text-anchor": anchor, ...more}, text);
  const ticks = [0, 1e4, 6e4, 6e5, 36e5, 216e5, 864e5, 6048e5, 2592e6, 31536e6, 31536e7, 31536e8];
  let freed = 0;
  const stairs = steps.map((step) => `H${x(step.to_ms)}V${y((freed += step.memory_bytes) / report.memory_bytes)}`);
  byId("timeline").append(shape(
    "svg", {viewBox: "0 0 1150 315", role: "img", "aria-label": "Keys that expire, and the memory that they free"},
    label("keys that expire", left, 15, "start", {fill: COLOURS[0]}),
    label("memory freed by then", right, 15, "end", {fill: COLOURS[2]}),
    ...[0, 0.5, 1].flatMap((share) => [
      shape("path", {d: `M${left} ${y(share)}H${right}`, stroke: "#d9dee5"}),
      label(count(Math.round(share * peak)), left - 6, y(share) + 4, "end"), label(`${100 * share}%`, right + 6, y(share) + 4, "start"),
    ]),
    ...ticks.filter((ms) => x(ms) <= right).map((ms) => label(duration(ms), x(ms), bottom + 18, "middle")),
    ...steps.map((step) => shape(
      "rect",
      {x: x(step.from_ms), y: y(step.keys / peak), width: 0.9 * (x(step.to_ms) - x(step.from_ms)), height: bottom - y(step.keys / peak), fill: COLOURS[0]},
      shape("title", {}, `${duration(step.from_ms)} to ${duration(step.to_ms)}: ${count(step.keys)} keys, ${size(step.memory_bytes)}`),
    )),
    shape("path", {d: `M${left} ${bottom}${stairs.join("")}`, fill: "none", stroke: COLOURS[2], "stroke-width": 2}),
  ));
}

function showKeys() {
  showTable("keys", report.heaviest_keys, 4, [
    ["Key", "key", String], ["Type", "type", String], ["DB", "db", String], ["Elements", "elements", count],
    ["Memory", "memory_bytes", size], ["In the file", "bytes", size],
    ["Expires", "expires_at_ms", (ms) => ms === null ? "never" : moment(ms)],
  ]);
}

[showHeader, showFindings, showTreemap, showTimeline, showKeys].forEach((show) => show());
