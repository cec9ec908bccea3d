// Building elements. A string always becomes a text node, so nothing that is shown can be markup.

function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

function build(node, classes, parts) {
  if (classes.length) node.setAttribute("class", classes.filter(Boolean).join(" "));
  const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, parts);
}

// h("a.chip", {href}, "text")
function h(name, ...parts) {
  const [tag, ...classes] = name.split(".");
  return build(document.createElement(tag || "div"), classes, parts);
}

function svg(name, ...parts) {
  const [tag, ...classes] = name.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, parts);
}

const TONES = {
  pending: "warn", adopted: "good", rejected: "bad", running: "live", waiting: "warn", done: "good",
  passed: "good", failed: "bad", blocked: "bad", limit: "warn", interrupted: "warn",
};
const badge = (state, text = state) => h(`span.badge.${TONES[state] ?? ""}`, text);
const dot = (state) => h(`span.dot.${TONES[state] ?? ""}`, {role: "img", "aria-label": state, title: state});
const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const link = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;
const short = (id) => id.slice(0, 8);
const modelName = (name) => name?.replace(/^(\w+)\/[/~].*\//, "$1/"); // without the folders of a file
const empty = (title, ...advice) => h(".empty", h("h2", title), h("p", advice));
const problem = (text) => h("p.notice.bad", {role: "alert"}, inline(text));

function route() {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

function when(stamp) {
  const date = new Date(stamp);
  if (isNaN(date)) return null;
  const today = date.toDateString() === new Date().toDateString();
  const text = today
    ? date.toLocaleTimeString([], {timeStyle: "short"})
    : date.toLocaleDateString([], {dateStyle: "medium"});
  return h("time", {datetime: stamp, title: date.toLocaleString()}, text);
}

function brand() {
  const mark = [svg("circle", {cx: 10, cy: 10, r: 4}), svg("path", {d: "M0 10h6m8 0h6"})];
  return h("span.brand", svg("svg", {viewBox: "0 0 20 20", "aria-hidden": "true"}, mark), h("span", "Git Harness"));
}

// Draws only when the data has changed, so that a refresh takes away no selection or focus.
function onChange(draw) {
  let drawn;
  return (data) => {
    const text = JSON.stringify(data);
    if (text !== drawn) draw(data);
    drawn = text;
  };
}
