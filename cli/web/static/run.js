// One run: its heading, its children and its rows. `source` is the server, or the data of a saved file.

const isActive = (about) => about.status === "running" || about.status === "waiting";
const runTitle = (about) => about.title || about.name || about.run;

function runView(source, run, at) {
  const heading = h(".heading");
  const family = h("nav.family", {"aria-label": "Subagents"});
  const trouble = h(".trouble");
  const report = (error) => fill(trouble, problem(error.message));
  const feed = makeFeed(source, run, report);
  const tools = h(
    ".actions",
    h("button.plain", {onclick: feed.toStart, title: "Go to the first event (g)"}, "↑ First"),
    h("button.plain", {onclick: feed.toEnd, title: "Go to the last event (G)"}, "↓ Last"),
  );
  const node = h("section.run", h("header.top", h(".titled", heading, tools), family, trouble), feed.node);
  let opened = false;

  const drawHeading = onChange((about) => {
    const up = about.parent && source.linkTo("runs", about.parent);
    const facts = [about.name, modelName(about.model), plural(about.tokens, "token"), about.cost].filter(Boolean);
    fill(
      heading,
      h("h1", {title: runTitle(about)}, runTitle(about)),
      h(
        ".meta",
        badge(about.status),
        up && h("a", {href: up}, "← Parent"),
        h("span.mono", about.run),
        facts.map((fact) => h("span", fact)),
        when(about.started),
      ),
    );
  });
  const drawFamily = onChange(([earlier, children]) =>
    fill(
      family,
      children.length > 0 && h("span.label", earlier ? `Latest of ${plural(earlier + children.length, "subagent")}` : "Subagents"),
      children.map(([id, name, status]) => h("a.chip", {href: source.linkTo("runs", id)}, dot(status), name || id)),
    ),
  );

  async function refresh() {
    try {
      const about = await source.about(run, at);
      fill(trouble);
      drawHeading(about);
      drawFamily([about.earlier_children, about.children.map((child) => [child.run, child.name, child.status])]);
      const position = at ? about.at : isActive(about) ? about.total : 0;
      const drawn = opened ? feed.grow(about.total) : feed.open(about.total, position, Boolean(at));
      opened = true;
      await drawn;
      return about;
    } catch (error) {
      if (!error.offline) report(error);
    }
  }

  return {node, tools, refresh, toEnd: feed.toEnd, keys: {g: feed.toStart, G: feed.toEnd}};
}

function onKeys(keys) {
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    if (event.target.matches("input, textarea")) return event.key === "Escape" && event.target.blur();
    const action = keys()[event.key];
    if (action) event.preventDefault();
    action?.();
  });
}
