const signed = (format) => (number) => (number > 0 ? "+" : number < 0 ? "\u2212" : "") + format(Math.abs(number));

function showHeader() {
  const change = report.delta_bytes;
  document.title = byId("verdict").textContent =
    change ? `Memory ${change > 0 ? "grew" : "shrank"} by ${size(Math.abs(change))}` : "The total memory did not change";
  for (const [name, label] of [["before", "Before"], ["after", "After"]]) {
    const side = report[name];
    byId(name).textContent = `${label}: ${side.source}${side.created_at_ms === null ? "" : `, of ${moment(side.created_at_ms)}`}`;
  }
  showFigures([
    ["Memory before", size(report.before.memory_bytes)], ["Memory after", size(report.after.memory_bytes)],
    ["Keys after", count(report.after.keys)], ["Change in keys", signed(count)(report.delta_keys)],
  ]);
}

// Gains point right and losses left, from a line that leaves each side the room that it needs.
function barsFor(rows) {
  const changes = rows.map((row) => row.delta_bytes);
  const least = Math.min(0, ...changes), span = Math.max(0, ...changes) - least || 1;
  return (change) => {
    const bar = element("div");
    bar.className = change > 0 ? "bar gain" : "bar loss";
    Object.assign(bar.style, {marginLeft: `${100 * (Math.min(change, 0) - least) / span}%`, width: `${100 * Math.abs(change) / span}%`});
    return bar;
  };
}

function showPrefixes() {
  const unlisted = report.unlisted_prefixes ? ` ${count(report.unlisted_prefixes)} smaller changes are left out.` : "";
  const tables = report.delta_overhead_bytes ? ` The hash tables that index the keys add ${signed(size)(report.delta_overhead_bytes)}.` : "";
  byId("about").textContent = report.prefixes.length
    ? `These are estimates for ${report.memory_target}.${tables}${unlisted} Click a heading to sort by it.` : "No prefix changed.";
  showTable("prefixes", report.prefixes, 2, [
    ["Prefix", "prefix", String], ["", "delta_bytes", barsFor(report.prefixes)], ["Change", "delta_bytes", signed(size)],
    ["Before", "bytes_before", size], ["After", "bytes_after", size],
    ["Keys", "keys_after", count], ["Change in keys", "delta_keys", signed(count)],
  ]);
}

function showKeys() {
  byId("about-keys").textContent = report.grown.length ? "" : "No key grew.";
  showTable("keys", report.grown, 2, [
    ["Key", "key", String], ["", "delta_bytes", barsFor(report.grown)], ["Change", "delta_bytes", signed(size)],
    ["Before", "bytes_before", (bytes) => bytes === null ? "new" : size(bytes)], ["After", "bytes_after", size],
    ["Type", "type", String], ["DB", "db", String],
  ]);
}

[showHeader, showPrefixes, showKeys].forEach((show) => show());
