// The start of a saved file, which holds one run and its descendants, and answers for the server.

const saved = JSON.parse(document.getElementById("data").textContent);
const savedRuns = new Map(Object.entries(saved.runs));
const linkTo = (screen, id) => screen === "runs" && savedRuns.has(id) && link(screen, id);

async function get(path) {
  const {pathname, searchParams} = new URL(path, "file:///");
  const [, , run, part = "about"] = pathname.split("/");
  const {q, at, start, end} = Object.fromEntries(searchParams);
  const {rows, diff, ...about} = savedRuns.get(run);
  const positionOf = (seq) => rows.filter((row) => row.seq < seq).length;
  const holds = (row) => [row.label, row.subject, row.text, row.detail].join("\n").toLowerCase().includes(q.toLowerCase());
  const children = [...savedRuns.values()].filter((each) => each.parent === run);
  const answers = {
    about: () => ({...about, total: rows.length, at: positionOf(+at), children, earlier_children: 0}),
    rows: () => rows.slice(start, end),
    find: () => (/^#\d+$/.test(q) ? [Math.min(positionOf(+q.slice(1)), rows.length - 1)] : [...rows.keys()].filter((position) => holds(rows[position]))),
    changes: () => diff,
  };
  return {value: answers[part]()};
}

function page() {
  const [, run, part] = route();
  const bar = h("header.bar", brand(), h("span.place", "A saved run, redacted"));
  return h(".frame", bar, h("main", runView(savedRuns.has(run) ? run : saved.root, part)));
}

redraw();
