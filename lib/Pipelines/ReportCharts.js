// The charts over estimated time. They are canvases, since a schedule may have a million spans.

const colorOf = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** The index of the first item for which `isPast` holds, as it does for all later ones. */
function firstWhere(items, isPast) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isPast(items[middle])) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** The least of 1, 2 or 5 times a power of ten that is at least `value`. */
function roundStep(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= value);
}

function showTip(event, lines) {
  const tip = $("#tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.replaceChildren(...lines.filter(Boolean).map((line) => element("div", {}, line)));
  tip.style.left = tip.style.top = 0;
  const { width, height } = tip.getBoundingClientRect();
  const { clientWidth, clientHeight } = document.documentElement;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, clientWidth - width - 4))}px`;
  tip.style.top = `${event.clientY + (event.clientY + height + 20 > clientHeight ? -height - 10 : 16)}px`;
}

/** The stretch of time that all charts show. */
class View {
  charts = [];

  constructor(length) {
    Object.assign(this, { length, start: 0, end: length });
  }

  show(start, end) {
    const width = Math.min(Math.max(end - start, this.length * 1e-7), this.length);
    this.start = Math.max(0, Math.min(start, this.length - width));
    this.end = this.start + width;
    this.isZoomed = width < this.length;
    for (const chart of this.charts) chart.draw();
  }

  /** In widths of the view. */
  move(startBy, endBy) {
    const width = this.end - this.start;
    this.show(this.start + startBy * width, this.end + endBy * width);
  }
}

/** A time axis with zooming. A subclass has `paint(pen)`, and `describe(time, y)` for the tooltip. */
class Chart {
  static LEFT = 76;
  static AXIS = 22;

  constructor(section, view, height) {
    Object.assign(this, { view, height });
    const label = `${section.querySelector("h2").textContent} over estimated time`;
    const style = `height: ${height + Chart.AXIS}px`;
    this.canvas = section.appendChild(element("canvas", { role: "img", "aria-label": label, style }));
    this.addButtons(section.querySelector(".controls"));
    this.followPointer();
    view.charts.push(this);
    new ResizeObserver(() => this.draw()).observe(this.canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  addButtons(controls) {
    const view = this.view;
    const button = (text, label, action) =>
      Object.assign(element("button", { "aria-label": label, title: label }, text), { onclick: action });
    this.whenZoomed = [
      button("−", "Zoom out", () => view.move(-0.5, 0.5)),
      button("←", "Earlier", () => view.move(-0.5, -0.5)),
      button("→", "Later", () => view.move(0.5, 0.5)),
      button("All", "Show the whole step", () => view.show(0, view.length)),
    ];
    const zoomIn = button("+", "Zoom in", () => view.move(0.25, -0.25));
    controls.append(element("span", { class: "hint" }, "Drag to zoom"), element("span", {}, zoomIn, ...this.whenZoomed));
  }

  followPointer() {
    const canvas = this.canvas;
    const clamp = (x) => Math.max(Chart.LEFT, Math.min(x, this.right));
    canvas.onpointerdown = (event) => {
      if (event.button !== 0) return;
      canvas.setPointerCapture(event.pointerId);
      this.drag = [clamp(event.offsetX), clamp(event.offsetX)];
    };
    canvas.onpointermove = (event) => {
      const isInside = !this.drag && event.offsetX === clamp(event.offsetX) && event.offsetY < this.height;
      showTip(event, isInside && this.describe(this.timeAt(event.offsetX), event.offsetY));
      if (!this.drag) return;
      this.drag[1] = clamp(event.offsetX);
      this.draw();
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => {
      const [left, right] = this.drag?.sort((a, b) => a - b) ?? [];
      this.drag = null;
      if (event.type === "pointerup" && right - left > 3) this.view.show(this.timeAt(left), this.timeAt(right));
      else this.draw();
    };
    canvas.onpointerleave = (event) => showTip(event, null);
  }

  get secondsPerPixel() {
    return (this.view.end - this.view.start) / (this.right - Chart.LEFT);
  }
  timeAt(x) {
    return this.view.start + (x - Chart.LEFT) * this.secondsPerPixel;
  }
  /** What lies outside the view lands on its edge. */
  xOf(time) {
    return Math.max(Chart.LEFT, Math.min(Chart.LEFT + (time - this.view.start) / this.secondsPerPixel, this.right));
  }

  draw() {
    const canvas = this.canvas;
    this.right = Math.max(canvas.clientWidth - 2, Chart.LEFT + 1);
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    pen.textBaseline = "middle";
    this.paintAxis(pen);
    this.paint(pen);
    if (this.drag) {
      pen.globalAlpha = 0.2;
      pen.fillStyle = colorOf("ink");
      pen.fillRect(this.drag[0], 0, this.drag[1] - this.drag[0], this.height);
    }
    for (const button of this.whenZoomed) button.disabled = !this.view.isZoomed;
  }

  paintAxis(pen) {
    const { start, end } = this.view;
    const step = roundStep(100 * this.secondsPerPixel);
    const [unit, size] = unitOf(end, TIME_UNITS);
    const digits = Math.max(0, -Math.floor(Math.log10(step / size) + 1e-9));
    const [line, faint] = [colorOf("line"), colorOf("faint")];
    pen.textAlign = "center";
    for (let tick = Math.ceil(start / step); tick * step <= end; ++tick) {
      const x = Math.round(this.xOf(tick * step));
      const text = `${((tick * step) / size).toFixed(digits)} ${unit}`;
      pen.fillStyle = line;
      pen.fillRect(x, 0, 1, this.height + 4);
      pen.fillStyle = faint;
      pen.fillText(text, Math.min(x, this.right - pen.measureText(text).width / 2), this.height + 14);
    }
  }

  paintLabel(pen, text, y) {
    pen.fillStyle = colorOf("faint");
    pen.textAlign = "right";
    pen.fillText(text, Chart.LEFT - 8, y);
  }
}

class MemoryChart extends Chart {
  /** `points` are [seconds, bytes], each of which holds until the next. */
  constructor(section, view, points) {
    super(section, view, 190);
    this.points = points;
    this.peak = most(points, ([, bytes]) => bytes);
  }

  paint(pen) {
    const yOf = (bytes) => this.height - (bytes / (this.peak || 1)) * (this.height - 22);
    const [, unit] = unitOf(this.peak, BYTE_UNITS);
    const step = Math.max(1, unit * roundStep((this.peak || 1) / unit / 5));
    for (let bytes = 0; yOf(bytes) > 6; bytes += step) {
      pen.fillStyle = colorOf("line");
      pen.fillRect(Chart.LEFT, Math.round(yOf(bytes)), this.right - Chart.LEFT, 1);
      this.paintLabel(pen, bytes ? `${rounded(bytes / unit)} ${unitOf(this.peak, BYTE_UNITS)[0]}` : "0", yOf(bytes));
    }

    const [area, outline] = [new Path2D(), new Path2D()];
    area.moveTo(Chart.LEFT, this.height);
    this.points.forEach(([start, bytes], index) => {
      const end = this.points[index + 1]?.[0] ?? this.view.length;
      if (end < this.view.start || start > this.view.end) return;
      for (const path of [area, outline]) for (const time of [start, end]) path.lineTo(this.xOf(time), yOf(bytes));
    });
    area.lineTo(this.right, this.height);
    pen.fillStyle = pen.strokeStyle = colorOf("memory");
    pen.stroke(outline);
    pen.globalAlpha = 0.18;
    pen.fill(area);
    pen.globalAlpha = 1;

    const [time] = this.points.find(([, bytes]) => bytes === this.peak);
    if (time < this.view.start || time > this.view.end) return;
    const x = this.xOf(time);
    pen.fillStyle = colorOf("ink");
    pen.fillRect(x - 2, yOf(this.peak) - 2, 4, 4);
    pen.textAlign = x > (Chart.LEFT + this.right) / 2 ? "right" : "left";
    pen.fillText(`at most ${formatBytes(this.peak)}`, x, 10);
  }

  describe(time) {
    const point = this.points[firstWhere(this.points, ([start]) => start > time) - 1];
    return point && [formatBytes(point[1]), `at an estimated ${formatTime(time)}`];
  }
}

const isSamePass = (a, b) => a.microbatch === b.microbatch && a.backward === b.backward;

/** A span amid a pass joins it, as does one that adds the pass's gradient to those before. */
function joinPasses(spans) {
  const joined = [...spans];
  let last = -1;
  spans.forEach((span, index) => {
    const { microbatch, backward } = span;
    if (microbatch == null) return;
    if (last >= 0 && isSamePass(spans[last], span))
      while (++last < index) joined[last] = { ...spans[last], microbatch, backward };
    last = index;
  });
  return joined;
}

/** The longest end of a dotted name that fits and still names a layer, if any does. */
function shorten(pen, name, width) {
  const paths = name.split(JOINED).map((each) => each.split("."));
  const ends = paths[0].map((_, index) => paths.map((path) => path.slice(index).join(".")).join(JOINED));
  return ends.find((end) => !/^(\d+|weight|bias)(\.|$)/.test(end) && pen.measureText(end).width < width) ?? "";
}

class ScheduleChart extends Chart {
  /** In pixels: a narrower pass shows its number, and a narrower span merges with its neighbours. */
  static WIDE_PASS = 200;
  static WIDE_SPAN = 40;

  constructor(section, view, stages) {
    const row = stages.length > 8 ? 30 : stages.length > 2 ? 46 : 60;
    super(section, view, row * stages.length);
    const inOrder = (spans) => spans.toSorted((a, b) => a.start - b.start);
    // Only microbatches tell the passes apart.
    const hasPasses = stages.some((stage) => stage.compute.some((span) => span.microbatch != null));
    const passOf = (span) => (span.microbatch == null ? "other" : span.backward ? "backward" : "forward");
    const kindOf = hasPasses ? passOf : () => "compute";
    section.querySelector(".passes").hidden = !hasPasses;
    this.lanes = stages.flatMap((stage, index) => {
      const compute = joinPasses(inOrder(stage.compute));
      const [top, height] = [index * row + 2, Math.round(0.6 * row)];
      const below = { top: top + height + 1, height: row - height - 6, kindOf: () => "communication" };
      return [
        { stage: index, spans: compute, top, height, kindOf, title: stages.length > 1 ? `stage ${index}` : "compute" },
        { stage: index, spans: inOrder(stage.communication), ...below, title: stages.length > 1 ? "" : "wire" },
      ];
    });
    const kinds = new Set(this.lanes.flatMap((lane) => lane.spans.map(lane.kindOf)));
    for (const key of section.querySelectorAll(".key")) key.hidden = !kinds.has(key.classList[1]);
  }

  /** The lane's visible spans, cut wherever the pass changes. */
  passesOf({ spans }) {
    const passes = [];
    const first = firstWhere(spans, (span) => span.end >= this.view.start);
    for (let index = first; spans[index]?.start <= this.view.end; ++index) {
      if (index === first || !isSamePass(spans[index - 1], spans[index])) passes.push([]);
      passes.at(-1).push(spans[index]);
    }
    return passes;
  }

  /** Neighbours merge. With `named`, those wide enough for a name stay apart. */
  blocksOf(spans, named) {
    const blocks = [];
    for (const span of spans) {
      const [left, right, last] = [this.xOf(span.start), this.xOf(span.end), blocks.at(-1)];
      const name = named && right - left > ScheduleChart.WIDE_SPAN ? span.name : "";
      if (last && left - last.right < 1 && !name && !last.name) {
        last.busy += right - left;
        last.right = Math.max(last.right, right);
      } else {
        blocks.push({ left, right, name, busy: right - left });
      }
    }
    return blocks;
  }

  paintPass(pen, { top, height }, spans, color) {
    const [start, end] = [this.xOf(spans[0].start), this.xOf(spans.at(-1).end)];
    const number = `${spans[0].microbatch ?? ""}`;
    const hasText = height >= 12;
    const blocks = this.blocksOf(spans, hasText && (!number || end - start > ScheduleChart.WIDE_PASS));
    pen.fillStyle = color;
    for (const { left, right, busy } of blocks) {
      const width = right - left;
      // A block of many short spans is as pale as it is idle.
      pen.globalAlpha = Math.max(0.3, Math.min(1, busy / Math.max(width, 1)));
      pen.fillRect(left, top, width > 4 ? width - 1 : Math.max(width, 1), height);
    }
    pen.globalAlpha = 1;
    if (!hasText) return;

    pen.fillStyle = "#fff";
    const write = (text, left, right) => pen.fillText(text, (left + right - 1) / 2, top + height / 2 + 0.5);
    const named = blocks.filter((block) => block.name);
    const prefix = number && `${number} · `;
    for (const { left, right, name } of named) {
      const short = shorten(pen, name, right - left - 6 - pen.measureText(prefix).width);
      write(short ? prefix + short : number, left, right);
    }
    const { width } = pen.measureText(number);
    if (named.length || !number || width >= end - start - 2) return;
    // The number may fall on a gap between spans.
    pen.fillStyle = color;
    pen.fillRect((start + end - width) / 2 - 2, top + height / 2 - 6, width + 3, 12);
    pen.fillStyle = "#fff";
    write(number, start, end);
  }

  paint(pen) {
    const kinds = ["compute", "forward", "backward", "other", "communication"];
    const colors = new Map(kinds.map((kind) => [kind, colorOf(kind)]));
    for (const lane of this.lanes) {
      this.paintLabel(pen, lane.title, lane.top + lane.height / 2 + 0.5);
      pen.textAlign = "center";
      for (const spans of this.passesOf(lane)) this.paintPass(pen, lane, spans, colors.get(lane.kindOf(spans[0])));
    }
  }

  describe(time, y) {
    const lane = this.lanes.find(({ top, height }) => y < top + height + 1);
    if (!lane) return null;
    const next = firstWhere(lane.spans, (span) => span.start > time);
    const distance = (span) => Math.max(span.start - time, time - span.end);
    const [span] = lane.spans.slice(Math.max(0, next - 1), next + 1).sort((a, b) => distance(a) - distance(b));
    if (!span || distance(span) > 2 * this.secondsPerPixel) return null;
    const place = [
      this.lanes.length > 2 && `stage ${lane.stage}`,
      span.microbatch != null && `microbatch ${span.microbatch}`,
      span.backward && "backward",
    ];
    const times = `an estimated ${formatTime(span.end - span.start)}, from ${formatTime(span.start)}`;
    return [span.name, place.filter(Boolean).join(", "), times];
  }
}
