// Elements, numbers and tables. Whatever comes from the report enters the page as a text node.

const $ = (selector) => document.querySelector(selector);

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.filter((child) => child != null));
  return made;
}

const sum = (items, valueOf) => items.reduce((total, item) => total + (valueOf(item) ?? 0), 0);
const most = (items, valueOf) => items.reduce((top, item) => Math.max(top, valueOf(item) ?? 0), 0);
const groupBy = (items, keysOf) => [...Map.groupBy(items, (item) => JSON.stringify(keysOf(item))).values()];

const formatCount = (count) => count.toLocaleString("en");
const formatShare = (share) => `${Math.round(100 * share)}%`;
const plural = (count, one, many = one + "s") => `${formatCount(count)} ${count === 1 ? one : many}`;
const rounded = (value) => formatCount(Number(value.toPrecision(3)));

const BYTE_UNITS = [["TiB", 2 ** 40], ["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10], ["B", 1]];
const TIME_UNITS = [["s", 1], ["ms", 1e-3], ["µs", 1e-6], ["ns", 1e-9]];
const unitOf = (value, units) => units.find(([, size]) => value >= size) ?? units.at(-1);

function formatIn(units, value) {
  const [name, size] = unitOf(value, units);
  return value ? `${rounded(value / size)} ${name}` : "0";
}
const formatBytes = (bytes) => formatIn(BYTE_UNITS, bytes);
const formatTime = (seconds) => formatIn(TIME_UNITS, seconds);

/** Such as "0–3, 7". */
function formatRuns(numbers) {
  const runs = [];
  for (const number of [...new Set(numbers)].sort((a, b) => a - b)) {
    if (runs.at(-1)?.[1] === number - 1) runs.at(-1)[1] = number;
    else runs.push([number, number]);
  }
  return runs.map(([first, last]) => (first === last ? first : `${first}–${last}`)).join(", ");
}

/** Stands between the names of layers that run as one matmul. */
const JOINED = " + ";

/** What repeated layers have in common: "layers.7.w1" is "layers.*.w1". */
const patternOf = (name) => name.replace(/(?<=^|\.)\d+(?=[.:]|$)/g, "*");
const commonName = (names) => (names.every((name) => name === names[0]) ? names[0] : patternOf(names[0]));

/** `parts` are pairs of a share of the width and a color's class. */
function bar(...parts) {
  const piece = ([share, color]) => element("i", { class: color, style: `width: ${100 * (share || 0)}%` });
  return element("div", { class: "bar" }, ...parts.map(piece));
}

/**
 * A table whose rows are arrays of items, so that one column serves a group and its members.
 *
 * A column has a `title`, a `value(items)` to sort by, and may have a `format(value, items)`, a
 * cell's `style`, and the color of a `bar` beside it. `split(items)` gives the rows that a row opens into.
 */
class Table {
  static FIRST_ROWS = 20;

  constructor(parent, { columns, split = () => [], empty }) {
    Object.assign(this, { columns: columns.filter(Boolean), split, empty });
    this.root = parent.appendChild(element("div", { class: "table" }));
  }

  show(rows) {
    this.rows = rows;
    this.showsAll = false;
    this.render();
  }

  render() {
    if (!this.rows.length) return this.root.replaceChildren(element("p", { class: "empty" }, this.empty));
    this.scales = this.columns.map((column) => column.bar && most(this.rows, column.value));
    const head = element("tr", {}, ...this.columns.map((column) => this.heading(column)));
    const body = element("tbody", {});
    const rows = this.sorted(this.rows);
    const shown = this.showsAll || rows.length <= 1.5 * Table.FIRST_ROWS ? rows : rows.slice(0, Table.FIRST_ROWS);
    for (const items of shown) body.append(this.row(items, this.split(items)));
    this.root.replaceChildren(element("table", {}, element("thead", {}, head), body));
    if (shown.length < rows.length) {
      const more = this.root.appendChild(element("button", {}, `Show all ${formatCount(rows.length)} rows`));
      more.onclick = () => {
        this.showsAll = true;
        this.render();
      };
    }
  }

  sorted(rows) {
    if (!this.order) return rows;
    const { column, sign } = this.order;
    const texts = new Intl.Collator("en", { numeric: true });
    const compare = (a, b) => (typeof a === "string" ? texts.compare(a, b) : a - b);
    const keyed = rows.map((items) => [column.value(items), items]);
    return keyed.sort(([a], [b]) => sign * compare(a, b)).map(([, items]) => items);
  }

  heading(column) {
    const sign = this.order?.column === column ? this.order.sign : 0;
    const button = element("button", {}, column.title);
    button.onclick = () => {
      this.order = { column, sign: -sign || (column.style === "number" ? -1 : 1) };
      this.render();
      this.root.querySelector("[aria-sort] button").focus();
    };
    const cell = element("th", { class: column.style ?? "" }, button);
    if (sign) cell.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const cells = new DocumentFragment();
    cells.append(cell, ...(column.bar ? [element("th", {})] : []));
    return cells;
  }

  row(items, members) {
    const row = element("tr", {});
    this.columns.forEach((column, index) => {
      const value = column.value(items);
      row.append(element("td", { class: column.style ?? "" }, column.format?.(value, items) ?? value));
      if (column.bar) row.append(element("td", { class: "share" }, bar([value / this.scales[index], column.bar])));
    });
    if (members.length) this.makeOpenable(row, members);
    return row;
  }

  makeOpenable(row, members) {
    const button = element("button", { "aria-expanded": false }, ...row.firstChild.childNodes);
    row.firstChild.append(button);
    let opened = [];
    button.onclick = () => {
      for (const each of opened) each.remove();
      opened = opened.length ? [] : this.sorted(members).map((items) => this.row(items, []));
      for (const each of opened.toReversed()) {
        each.className = "member";
        row.after(each);
      }
      button.setAttribute("aria-expanded", opened.length > 0);
    };
  }
}
