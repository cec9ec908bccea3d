// One run, as the page and a saved file both show it: its heading, its children, and its events or its files.

const isActive = (about) => about.status === "running" || about.status === "waiting";
const runTitle = (about) => about.title || about.name || about.run;

function highlight(node, query) {
  const ranges = [];
  const walker = document.createTreeWalker(node.querySelector(".row.marked") ?? document.createElement("p"), NodeFilter.SHOW_TEXT);
  while (query && ranges.length < 200 && walker.nextNode()) {
    const at = walker.currentNode.data.toLowerCase().indexOf(query.toLowerCase());
    if (at < 0 || at + query.length > walker.currentNode.length) continue;
    ranges.push(new Range());
    ranges.at(-1).setStart(walker.currentNode, at);
    ranges.at(-1).setEnd(walker.currentNode, at + query.length);
  }
  CSS.highlights?.set("found", new Highlight(...ranges));
}

// Enter goes to the next event that holds the text, Shift-Enter to the one before. `#12` is event 12.
function finder({run, total}) {
  const query = (kept.get(`find ${run}`) ?? "").trim();
  const path = `runs/${run}/find?q=${encodeURIComponent(query)}`;
  const hits = (query && read(path, total).value) || [];
  const step = async (by) => {
    const found = query && !hits.length ? (await get(path).catch(() => ({value: []}))).value : hits;
    const {sought = -1} = kept.get(placeName()) ?? {}; // only now, since an earlier step may have been waiting too
    const next = by > 0 ? (found.find((hit) => hit > sought) ?? found[0]) : (found.findLast((hit) => hit < sought) ?? found.at(-1));
    if (next !== undefined) jumpTo({position: next, sought: next});
  };
  const at = hits.indexOf(kept.get(placeName())?.sought) + 1;
  Object.assign(keys, {f: () => find(".finder input").select(), n: () => step(1), N: () => step(-1)});
  return h(
    ".finder",
    {drawn: () => highlight(root, query)},
    h("input", {...draft(`find ${run}`), "aria-label": "Find in this run", placeholder: "Find, or #event", onkeydown: (event) => event.key === "Enter" && step(event.shiftKey ? -1 : 1)}),
    query && h("span.quiet.hits", at ? `${at} of ${hits.length}` : plural(hits.length, "event")),
    h("button.plain", {onclick: (keys.g = () => jumpTo({position: 0})), title: "Go to the first event (g)"}, "↑ First"),
    h("button.plain", {onclick: (keys.G = () => jumpTo({end: true})), title: "Go to the last event (G)"}, "↓ Last"),
  );
}

function runHeading(about, control) {
  const up = about.parent && linkTo("runs", about.parent);
  const words = [about.name, modelName(about.model), plural(about.tokens, "token"), about.cost].filter(Boolean);
  const all = about.children.length + about.earlier_children;
  const child = ({run, name, status}) => h("a.chip", {key: run, href: linkTo("runs", run)}, dot(status), name || run);
  return [
    h(
      ".titled",
      h(
        ".heading",
        h("h1", {title: runTitle(about)}, runTitle(about)),
        h(".meta", badge(about.status), up && h("a", {href: up}, "← Parent"), h("span.mono", about.run), words.map((word) => h("span", word)), when(about.started)),
      ),
      control,
    ),
    all > 0 &&
      h(
        "nav.family",
        {"aria-label": "Subagents"},
        h("span.label", about.earlier_children ? `Latest of ${plural(all, "subagent")}` : "Subagents"),
        about.children.map(child),
      ),
  ];
}

// `part` is "files", an event's number, or nothing. `controls(about)` gives what only the served page has.
function runView(reference, part, controls = () => ({})) {
  const at = Number(part) || 0;
  const reading = read(`runs/${encodeURIComponent(reference)}?at=${at}`, beat);
  const about = reading.value;
  if (!about) return h("section.run", h("header.top", trouble(reading)));
  if (about.run !== reference) readdress(link("runs", about.run, ...(part ? [part] : [])));
  const {control, undo, composer} = controls(about);
  const changes = part === "files" && read(`runs/${about.run}/changes`, about.changes);
  const tab = (title, current, ...more) => h("a", {href: link("runs", about.run, ...more), "aria-current": current && "page"}, title);
  const position = Math.min(about.at, about.total - 1);
  const start = at ? {position, sought: position} : isActive(about) ? {end: true} : {position: 0};
  return h(
    "section.run",
    {key: about.run},
    h(
      "header.top",
      runHeading(about, control),
      trouble(reading),
      h(".tools", h("nav.tabs", {"aria-label": "Parts of the run"}, tab("Events", !changes), tab("Files", changes, "files")), !changes && finder(about)),
    ),
    changes
      ? h(".changes", trouble(changes), changes.value !== undefined && [undo?.(), diffPanel(about.run, "What it changed", changes.value)])
      : feedView(about, start),
    composer,
  );
}
