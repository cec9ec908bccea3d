// The harness's commits, with what the evals measured at each. The server words the figures, as the commands do.

const percent = (rate) => `${Math.round(rate * 100)}%`;
const dollars = (cost) => `$${cost >= 0.1 || cost === 0 ? cost.toFixed(2) : cost.toPrecision(2)}`;

function plots(commits) {
  const points = (key) =>
    commits.filter((commit) => commit.eval?.[key] != null).reverse().map((commit) => ({
      commit,
      value: commit.eval[key],
      text: commit.eval.words[key],
      basis: commit.eval.basis,
      interval: key === "rate" && commit.eval.interval,
    }));
  if (!commits.some((commit) => commit.eval)) {
    return h("p.notice", "No commit here has been measured. ", h("code", "harness eval"), " adds its pass rate and cost.");
  }
  return h(".beside.even", plot("Pass rate", "with its 95% interval", points("rate"), percent, 1), plot("Cost", "of one attempt", points("cost"), dollars));
}

function commitRow({commit, subject, author, time, edits, eval: measured}) {
  const figure = (text) => h("td.figure", text ?? h("span.quiet", "–"));
  const basis = measured && h(".quiet", `${plural(measured.cases, "case")}, ${modelName(measured.model)}`);
  return h(
    "tr",
    {key: commit},
    h("td.mono.quiet.wide", commit.slice(0, 7)),
    h("td.subject", edits.length ? h("a", {href: link("edits", edits[0])}, subject) : subject, basis, measured?.words.errors && h(".finding.warning", measured.words.errors)),
    h("td.quiet.wide", author),
    h("td.quiet.wide", when(time)),
    figure(measured?.words.rate),
    figure(measured?.words.cost),
  );
}

function historyScreen({stamp}) {
  const list = pagedList("history", [stamp, Math.floor(beat / 10)]);
  if (!list.reading.value) return h(".detail", trouble(list.reading));
  if (!list.reading.total && !list.narrowed && list.current) return h(".detail", empty("No history yet", "Commit the harness, and each change to it is listed here."));
  const columns = [["Commit", "wide"], ["Change"], ["Author", "wide"], ["When", "wide"], ["Pass rate", "figure"], ["Cost of one attempt", "figure"]];
  const head = h("thead", h("tr", columns.map(([name, style]) => h("th", {class: style}, name))));
  const table = h(".panel", h("table", head, h("tbody", list.items.map(commitRow))), list.pager);
  const title = h(".titled", h(".heading", h("h1", "History")), searchBar(list, "Search commits"));
  return h(".detail", h(".page", title, trouble(list.reading), plots(list.items), table));
}
