// Long text folded, Python highlighted, and the little of Markdown that cannot mislead: no links, no images.

const FOLD_LINES = 14;
const FOLD_CHARACTERS = 2000;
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
const MARKDOWN = new RegExp(
  [
    /^```\w*\n([^]*?)\n```$\n?/,
    /^(\|.+\|\n\|[ :|-]+\|(?:\n\|.+\|)*)$\n?/,
    /`([^`\n]+)`/,
    /\*\*([^*\n]+)\*\*/,
    /^#{1,4} (.+)/,
  ].map((part) => part.source).join("|"),
  "gm",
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
const strong = (text) => h("strong", inline(text));
const markdown = (text) => decorated(text, MARKDOWN, [...tagged("pre.block"), table, ...tagged("code"), strong, strong]);

function table(text) {
  const [head, rule, ...body] = text.split("\n").map((line) => line.slice(1, -1).split(/(?<!\\)\|/).map((cell) => cell.trim()));
  const row = (tag) => (cells) =>
    h("tr", cells.map((cell, at) => h(/^-+:$/.test(rule[at]) ? `${tag}.figure` : tag, markdown(cell.replaceAll("\\|", "|")))));
  return h(".table", h("table", h("thead", row("th")(head)), h("tbody", body.map(row("td")))));
}

function folded(name, text, decorate = (plain) => plain, most = FOLD_LINES) {
  const lines = text.split("\n");
  const head = lines.slice(0, most).join("\n").slice(0, (FOLD_CHARACTERS * most) / FOLD_LINES);
  if (text.length - head.length < 120 && lines.length < most + 4) return h(name, decorate(text));
  const label = lines.length > most ? plural(lines.length, "line") : plural(text.length, "character");
  const node = h(name, {tabindex: -1});
  const unfold = () => fill(node, decorate(text)).focus({preventScroll: true});
  return fill(node, decorate(head), h("button.more", {onclick: unfold}, `Show all ${label}`));
}
