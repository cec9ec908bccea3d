// The harness's commits, with what the evals measured at each.

const percent = (rate) => `${Math.round(rate * 100)}%`;
const dollars = (cost) => `$${cost >= 0.1 || cost === 0 ? cost.toFixed(2) : cost.toPrecision(2)}`;

function plots(commits) {
  const points = (key) =>
    commits.filter((commit) => commit.eval?.[key] != null).reverse().map((commit) => ({
      commit,
      value: commit.eval[key],
      basis: commit.eval.basis,
      interval: key === "rate" && commit.eval.interval,
    }));
  if (!commits.some((commit) => commit.eval)) {
    return h("p.notice", "No commit has been measured. ", h("code", "harness eval"), " adds its pass rate and cost here.");
  }
  return h(
    ".beside.even",
    plot("Pass rate", "with its 95% interval", points("rate"), percent, 1),
    plot("Cost", "of one attempt", points("cost"), dollars),
  );
}

function commitRow({commit, subject, author, time, edits, eval: measured}) {
  const figure = (value, format) => h("td.figure", value == null ? h("span.quiet", "–") : format(value));
  return h(
    "tr",
    h("td.mono.quiet.wide", commit.slice(0, 7)),
    h("td.subject", edits.length ? h("a", {href: link("edits", edits[0])}, subject) : subject),
    h("td.quiet.wide", author),
    h("td.quiet.wide", when(time)),
    h("td.quiet.wide", measured && `${plural(measured.cases, "case")}, ${modelName(measured.model)}`),
    figure(measured?.rate, percent),
    figure(measured?.cost, dollars),
  );
}

function historyScreen() {
  const node = h(".detail");
  const columns = [["Commit", "wide"], ["Change"], ["Author", "wide"], ["When", "wide"], ["Measured on", "wide"], ["Pass rate", "figure"], ["Cost", "figure"]];
  const draw = onChange((commits) => {
    if (!commits.length) return fill(node, empty("No history yet", "Commit the harness, and each change to it is listed here."));
    const head = h("thead", h("tr", columns.map(([name, style]) => h(`th.${style ?? ""}`, name))));
    const table = h(".panel", h("table", head, h("tbody", commits.map(commitRow))));
    fill(node, h(".page", h("h1", "History"), plots(commits), table));
  });
  return {node, every: 10, refresh: async () => draw(await api("history"))};
}
