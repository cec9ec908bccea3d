// The small parts that every screen uses: marks, times, and text that is folded, highlighted or Markdown.

const TONES = {
  pending: "warn", proposed: "live", adopted: "good", rejected: "bad", running: "live", waiting: "warn",
  done: "good", passed: "good", failed: "bad", blocked: "bad", limit: "warn", interrupted: "warn",
};
const badge = (state, text = state) => h("span.badge", {class: TONES[state]}, text);
const dot = (state) => h("span.dot", {class: TONES[state], role: "img", "aria-label": state, title: state});
const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const modelName = (name) => name?.replace(/^(\w+)\/[/~].*\//, "$1/"); // without the folders of a file
const empty = (title, ...advice) => h(".empty", h("h2", title), h("p", advice));
const problem = (text) => h("p.notice.bad", {role: "alert"}, inline(text));
const trouble = ({error}) => error && !error.offline && problem(error.message);
const outward = (href, ...text) => h("a", {href, title: href, target: "_blank", rel: "noreferrer"}, text);
const facts = (pairs) => h("dl", pairs.map(([label, value]) => value && [h("dt", {key: label}, label), h("dd", {key: label}, value)]));
const panel = (name, title, aside, ...body) => h(`section.panel${name}`, h("header", h("h2", title), h("span.aside", aside)), body);

function brand() {
  const mark = [h("circle", {cx: 10, cy: 10, r: 4}), h("path", {d: "M0 10h6m8 0h6"})];
  return h("span.brand", h("svg", {viewBox: "0 0 20 20", "aria-hidden": "true"}, mark), h("span", "Git Harness"));
}

const CLOCK = new Intl.DateTimeFormat([], {timeStyle: "short"});
const CALENDAR = new Intl.DateTimeFormat([], {dateStyle: "medium"});

function when(stamp) {
  const date = new Date(stamp);
  if (isNaN(date)) return null;
  const today = date.toDateString() === new Date().toDateString();
  return h("time", {datetime: stamp, title: date.toString()}, (today ? CLOCK : CALENDAR).format(date));
}

const FOLD_LINES = 14;
const LINE_WIDTH = 140; // characters that count as one line
const DECORATED = 50000; // characters; more is shown plain
const PYTHON = new RegExp(
  [
    /(#.*)/,
    /("""[^]*?(?:"""|$)|'''[^]*?(?:'''|$)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?)/,
    /\b(and|as|assert|async|await|break|class|continue|def|del|elif|else|except|finally|for|from|if|import|in|is|lambda|not|or|pass|raise|return|try|while|with|yield)\b/,
    /\b(\d[\d_.]*|None|True|False)\b/,
  ].map((part) => part.source).join("|"),
  "g",
);

function decorated(text, pattern, wrap) {
  if (text.length > DECORATED) return [text];
  const parts = [];
  let position = 0;
  for (const found of text.matchAll(pattern)) {
    const group = found.findIndex((each, number) => number && each !== undefined);
    parts.push(text.slice(position, found.index), wrap[group - 1](found[group]));
    position = found.index + found[0].length;
  }
  return [...parts, text.slice(position)];
}

const tagged = (...names) => names.map((name) => (text) => h(name, text));
const python = (text) => decorated(text, PYTHON, tagged("span.comment", "span.string", "span.keyword", "span.number"));
const inline = (text) => decorated(text, /`([^`\n]+)`/g, tagged("code"));

// The tree that cli/web/markdown.py made: text, or [name, attributes, children].
function markdown(node) {
  if (typeof node === "string") return node;
  const [name, attributes, children] = node;
  return name === "a" ? outward(attributes.href, children.map(markdown)) : h(name, attributes, children.map(markdown));
}

// `id` names the text, so that it stays unfolded. With none, it is shown whole.
function folded(name, id, text, decorate = (plain) => plain, most = FOLD_LINES) {
  const head = text.slice(0, LINE_WIDTH * most).split("\n", most).join("\n");
  if (!id || kept.has(`open ${id}`) || text.length - head.length < LINE_WIDTH) return h(name, decorate(text));
  const unfold = h("button.more", {onclick: () => change(`open ${id}`, true)}, `Show all ${plural(text.length, "character")}`);
  return h(name, decorate(head), unfold);
}
