// Fills each section of Report.html from the report.

const report = JSON.parse($("#data").textContent);
const bytesOf = (collectives) => sum(collectives, (each) => each.bytes);
const blankIfZero = (format) => (value) => (value ? format(value) : "");

function reveal(selector) {
  $(selector).hidden = false;
  return $(selector);
}

function describeMesh(mesh) {
  const axes = Object.entries(mesh).filter(([, size]) => size > 1);
  return axes.map(([axis, size]) => `${axis}=${size}`).join(" × ") || "one rank";
}

function describeChoice({ microbatches, recompute }) {
  const recomputation = recompute ? `to recompute ${recompute}` : "no recomputation";
  return `The compiler chose this mesh, ${plural(microbatches, "microbatch", "microbatches")}, and ${recomputation}.`;
}

function showSummary() {
  const { target, mesh, estimate, backward, collectives } = report;
  const ranks = Object.values(mesh).reduce((product, size) => product * size, 1);
  const place = `${target}, ${describeMesh(mesh)}`;
  document.title += `: ${place}`;
  const whose = ` (${plural(ranks, "rank")}). Bytes and launches are for one call on rank ${report.rank}, which needs the most memory.`;
  $("#subject").append(`For ${place}${ranks > 1 ? whose : "."}`);
  if (report.chosen) reveal("#chosen").append(describeChoice(report.chosen));

  const tile = (title, value, ...details) =>
    $("#tiles").append(
      element("div", { class: "tile" }, title, element("b", {}, value), ...details.map((line) => element("div", {}, line))));
  const inBackward = (describe) => (backward ? [`${describe(backward)} in backward`] : []);
  tile("Estimated time", formatTime(estimate.seconds), `on ${estimate.machine}`,
       ...inBackward((call) => formatTime(call.estimate.seconds)));
  tile("Peak memory", formatBytes(report.peak_bytes), "on one rank", ...inBackward((call) => formatBytes(call.peak_bytes)));
  tile("On the wire", formatBytes(bytesOf(collectives)), `in ${plural(collectives.length, "collective")}`,
       ...inBackward((call) => formatBytes(bytesOf(call.collectives))));
  if (estimate.communication_seconds)
    tile("Exposed communication", formatShare(estimate.exposed_share), "estimated");
  tile("Launches", formatCount(report.kernels), `including ${plural(report.matmuls, "matmul")}`,
       ...inBackward((call) => formatCount(call.kernels)));
}

function showEstimate({ machine, seconds, compute_seconds, communication_seconds, exposed_share }) {
  $("#machine").append(machine);
  const exposed = communication_seconds * exposed_share;
  const parts = {
    compute: ["Compute", compute_seconds],
    communication: ["Exposed communication", exposed],
    idle: ["Waiting for other stages", report.stages ? Math.max(0, seconds - compute_seconds - exposed) : 0],
    overlapped: ["Communication that overlaps", communication_seconds - exposed],
  };
  const timeOf = (kind) => parts[kind][1];
  const line = (title, total, kinds) => [
    element("span", {}, title),
    element("span", { class: "number" }, formatTime(total)),
    bar(...kinds.map((kind) => [timeOf(kind) / Math.max(seconds, communication_seconds), kind])),
  ];
  const lines = [
    ...line(report.stages ? "The slowest stage" : report.backward ? "The forward call" : "One call", seconds, ["compute", "communication", "idle"]),
    ...(communication_seconds ? line("Its communication", communication_seconds, ["communication", "overlapped"]) : []),
  ];
  // Rounding leaves crumbs, where the parts add up to the whole.
  const keys = Object.entries(parts)
    .filter(([, [, time]]) => time > seconds * 1e-9)
    .map(([kind, [title, time]]) => element("span", { class: `key ${kind}` }, `${title}: ${formatTime(time)}`));
  $("#estimate").append(element("div", { class: "balance" }, ...lines), element("div", { class: "controls" }, ...keys));
}

function showTimeline({ memory, stages }) {
  const endOf = (spans) => most(spans, (span) => span.end);
  const end = most(stages, (stage) => Math.max(endOf(stage.compute), endOf(stage.communication)));
  if (!end) return;
  const view = new View(Math.max(end, report.estimate.seconds));
  new ScheduleChart(reveal("#schedule"), view, stages);
  if (memory.length) new MemoryChart(reveal("#memory"), view, memory);
}

function showStages(stages) {
  const busyTime = (stage) => sum(report.timeline.stages[stage.index].compute, (span) => span.end - span.start);
  const number = (title, value, format = formatCount, bar) =>
    ({ title, value: ([stage]) => value(stage), format, style: "number", bar });
  const columns = [
    { title: "Stage", value: ([stage]) => stage.index },
    number("Rank", (stage) => stage.rank, String),
    number("Layers", (stage) => report.layers.filter((layer) => layer.stage === stage.index).length),
    number("Launches", (stage) => stage.kernels),
    number("Peak memory", (stage) => stage.peak_bytes, formatBytes, "memory"),
    number("On the wire", (stage) => bytesOf(stage.collectives), formatBytes, "communication"),
    number("Estimated compute", busyTime, formatTime, "compute"),
  ];
  new Table(reveal("#stages"), { columns }).show(stages.map((stage, index) => [{ ...stage, index }]));
}

function showLayers() {
  const calls = [...(report.stages ?? [report]), report.backward].filter(Boolean);
  const names = new Set([...report.embeddings, ...report.layers].map((layer) => layer.name));
  // An origin may also be a layer's parameter, or several layers.
  const ownerOf = ({ origin }) =>
    [origin, origin.split(JOINED)[0], origin.replace(/\.(weight|bias)$/, "")].find((name) => names.has(name));
  const sent = Map.groupBy(calls.flatMap((call) => call.collectives), ownerOf);
  // An embedding and the head that is tied to it may share a name, and so their collectives.
  const takeBytes = (name) => {
    const bytes = bytesOf(sent.get(name) ?? []);
    sent.delete(name);
    return bytes;
  };
  const embeddings = report.embeddings.map((each) => ({ ...each, recipe: "(embedding)" }));
  const estimates = new Map(Object.entries(report.estimate.layers));
  const linears = report.layers.map((each) => ({ ...each, ...estimates.get(each.name) }));
  const layers = [...embeddings, ...linears].map((each) => ({ ...each, bytes: takeBytes(each.name) }));
  const someHave = (field) => layers.some((layer) => layer[field]);
  const remarkOn = (layer) => (layer.too_small ? "too small to gain from fp8" : "");

  const columns = [
    { title: "Layer", style: "name", value: (items) => commonName(items.map((layer) => layer.name)) },
    { title: "Count", style: "number", value: (items) => items.length, format: (n) => (n > 1 ? formatCount(n) : "") },
    { title: "Recipe", value: ([layer]) => layer.recipe },
    { title: "Sharding", value: ([layer]) => layer.style ?? "" },
    report.stages && { title: "Stage", value: (items) => formatRuns(items.flatMap((layer) => layer.stage ?? [])) },
    someHave("bytes") && { title: "On the wire", style: "number", value: bytesOf, format: blankIfZero(formatBytes) },
    someHave("seconds") && {
      title: "Estimated time", style: "number", bar: "compute", format: blankIfZero(formatTime),
      value: (items) => sum(items, (layer) => layer.seconds),
    },
    someHave("too_small") && { title: "Remark", style: "warning", value: ([layer]) => remarkOn(layer) },
  ];
  const apart = (items) => items.map((layer) => [layer]);
  const table = new Table($("#layers"), {
    columns,
    split: (items) => (items.length > 1 ? apart(items) : []),
    empty: layers.length ? "No layer matches." : "The program has no layers.",
  });

  const [filter, grouping] = $("#layers").querySelectorAll("input");
  const update = () => {
    const words = filter.value.toLowerCase().split(/\s+/);
    const found = layers.filter((layer) => {
      const text = [layer.name, patternOf(layer.name), layer.recipe, layer.style, remarkOn(layer)].join(" ");
      return words.every((word) => text.toLowerCase().includes(word));
    });
    const keysOf = (layer) => [patternOf(layer.name), layer.recipe, layer.style, remarkOn(layer)];
    table.show(grouping.checked ? groupBy(found, keysOf) : apart(found));
  };
  filter.oninput = grouping.onchange = update;
  update();
}

function showWire() {
  const choices = [
    [report.stages ? `One call on rank ${report.rank}` : "One call", report.collectives],
    ["The backward call", report.backward?.collectives],
    ...(report.stages ?? []).map((stage, index) => [`Stage ${index}`, stage.collectives]),
    ["At load", report.collectives_at_load],
  ].filter(([, collectives]) => collectives);
  const largestFirst = (groups) => groups.map((items) => [bytesOf(items), items]).sort(([a], [b]) => b - a).map(([, items]) => items);
  const byOrigin = (items) => largestFirst(groupBy(items, (each) => patternOf(each.origin)));
  // A member of a group is named by its origin, and the group by its op.
  const names = new WeakMap();
  const split = (items) => {
    const members = byOrigin(items);
    for (const member of members) names.set(member, commonName(member.map((each) => each.origin)));
    return members;
  };
  const columns = [
    { title: "Collective, and its origins", style: "name", value: (items) => names.get(items) ?? items[0].op },
    { title: "Axis", value: ([each]) => each.axis },
    { title: "Type", value: ([each]) => each.dtype },
    { title: "Count", style: "number", value: (items) => items.length, format: formatCount },
    { title: "Largest", style: "number", value: (items) => most(items, (each) => each.bytes), format: formatBytes },
    { title: "Bytes", style: "number", value: bytesOf, format: formatBytes, bar: "communication" },
  ];
  const table = new Table($("#wire"), { columns, split, empty: "No collectives." });
  const select = $("#wire select");
  select.append(...choices.map(([title, all]) => element("option", {}, `${title}: ${formatBytes(bytesOf(all))}`)));
  select.onchange = () =>
    table.show(largestFirst(groupBy(choices[select.selectedIndex][1], (each) => [each.op, each.axis, each.dtype])));
  select.onchange();
}

function showNotes() {
  const columns = [
    { title: "Note", style: "prose", value: commonName },
    { title: "Count", style: "number", value: (notes) => notes.length, format: formatCount },
  ];
  const split = (notes) => (notes.length > 1 ? notes.map((note) => [note]) : []);
  new Table($("#notes"), { columns, split, empty: "None." }).show(groupBy(report.notes, patternOf));
}

showSummary();
showEstimate(report.estimate);
showTimeline(report.timeline);
if (report.stages) showStages(report.stages);
showLayers();
showWire();
showNotes();
for (const section of document.querySelectorAll("section:not([hidden])")) {
  const count = section.id === "notes" && report.notes.length ? ` (${formatCount(report.notes.length)})` : "";
  $("nav").append(element("a", { href: `#${section.id}` }, section.querySelector("h2").textContent + count));
}
