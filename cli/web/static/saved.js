// The start of a saved file, which holds one run and its descendants.

const saved = JSON.parse(document.getElementById("data").textContent);
const savedRuns = new Map(Object.entries(saved.runs));
const savedSource = {
  linkTo: (screen, id) => screen === "runs" && savedRuns.has(id) && link(screen, id),
  rows: (run, start, end) => savedRuns.get(run).rows.slice(start, end),
  about(run) {
    const {rows, ...about} = savedRuns.get(run);
    return {...about, total: rows.length, children: [...savedRuns.values()].filter((each) => each.parent === run)};
  },
};
const main = h("main");
let view;

function showSaved() {
  view = runView(savedSource, savedRuns.has(route()[1]) ? route()[1] : saved.root);
  fill(main, view.node);
  view.refresh();
}

document.body.append(h("header.bar", brand(), h("span.place", "A saved run, redacted")), main);
addEventListener("hashchange", showSaved);
onKeys(() => view.keys);
showSaved();
