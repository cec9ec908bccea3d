// The queue of edits, and one edit: its diff beside the events that caused it.

const TRIGGERS = {
  user: ["live", "From the user's own words"],
  output: ["warn", "From cell output or the agent's conclusion, not the user's words"],
  tool: ["", "From a tool, with no run"],
};
const DIFF_LINES = 1000; // drawn at a time
const editTitle = (edit) => edit.summary.replace(/^(update|delete) /, (verb) => verb[0].toUpperCase() + verb.slice(1)) || edit.name;
const withLinks = (text) =>
  decorated(text, /`([^`\n]+)`|(https:\/\/\S+)/g, [...tagged("code"), (href) => h("a", {href, target: "_blank"}, href.split("?")[0])]);

function diffLines(diff) {
  const lines = [];
  let inHunk = false;
  let [before, after] = [0, 0];
  for (const text of diff.replace(/\n$/, "").split("\n")) {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(text);
    if (text.startsWith("diff --git ")) {
      inHunk = false;
      lines.push({kind: "file", text: /^diff --git a\/(.*) b\/\1$/.exec(text)?.[1] ?? text.slice(11)});
    } else if (hunk) {
      [inHunk, before, after] = [true, +hunk[1], +hunk[2]];
      if (before > 1 || after > 1) lines.push({kind: "gap", text});
    } else if (!inHunk) {
      if (!/^(index |--- |\+\+\+ |(new|deleted) file mode 100644|$)/.test(text)) lines.push({kind: "gap", text});
    } else if (text[0] === "+") lines.push({kind: "added", number: after++, text});
    else if (text[0] === "-") lines.push({kind: "removed", number: before++, text});
    else if (text[0] === " ") lines.push({kind: "same", number: (before++, after++), text});
    else lines.push({kind: "gap", text});
  }
  return lines;
}

function drawDiff(lines) {
  const drawn = lines.slice(0, DIFF_LINES).map(({kind, number, text}) =>
    number === undefined
      ? h(`.line.${kind}`, text)
      : h(`.line.${kind}`, h("span.at", String(number)), h("span.sign", text[0]), h("span", text.slice(1))),
  );
  const rest = lines.slice(DIFF_LINES);
  const more = h("button.more", {onclick: () => more.replaceWith(...drawDiff(rest))}, plural(rest.length, "more line"));
  return rest.length ? [...drawn, more] : drawn;
}

function changePanel(edit) {
  const lines = diffLines(edit.diff);
  const counted = (kind) => lines.filter((line) => line.kind === kind).length;
  const size = h("span.aside.mono", h("span.plus", `+${counted("added")}`), " ", h("span.minus", `−${counted("removed")}`));
  const body = lines.length ? h(".diff", drawDiff(lines)) : h("p.quiet", "It changes no file.");
  return h("section.panel", h("header", h("h2", "Change"), size), body);
}

function evidencePanel(edit) {
  const cited = edit.run && `${short(edit.run)}${edit.span ? ` #${edit.span.join("–")}` : ""}`;
  const href = edit.run_is_here && link("runs", edit.run, edit.span?.[0] ?? 1);
  const [tone, trigger] = TRIGGERS[edit.trigger];
  return h(
    "section.panel.evidence",
    h("header", h("h2", "Evidence"), cited && h(href ? "a.aside.mono" : "span.aside.mono", {href}, cited)),
    h(`p.trigger.${tone}`, trigger),
    edit.rows.length ? h(".rows", edit.rows.map((row) => drawRow(row, link))) : h("p.quiet", "No events were kept with it."),
    edit.left_out > 0 && h("p.quiet", `${plural(edit.left_out, "event")} left out.`),
  );
}

function gateResult(edit) {
  if (!edit.gate) return h("span.quiet", "Not run. ", edit.state === "pending" && h("code", `harness gate ${short(edit.id)}`));
  const {passed, levels, outdated} = edit.gate;
  const finding = ({severity, text}) => h(`div.finding.${severity}`, inline(text));
  const level = ({name, status, summary, findings}) =>
    h("li", badge(status, `${name} ${status}`), h("div", inline(summary), findings.map(finding)));
  return [
    h("strong", passed ? "Passed" : "Failed"),
    outdated && h("span.finding.warning", ` at ${edit.gate.head.slice(0, 7)}, which is not this edit's own commit.`),
    h("ul.gate", levels.map(level)),
  ];
}

function editView(edit, decided) {
  const [asking, trouble, node] = [h("div"), h(".trouble"), h("section.edit")];
  const act = (deed) => (text) =>
    attempt(node, trouble, async () => decided(await api(`edits/${edit.id}/${deed}`, {commit: edit.commit, text})));
  const why = "Why? The refiner is shown this.";
  const yes = edit.state === "pending" && h("button.primary", {onclick: () => act(edit.by_request ? "propose" : "accept")("")}, edit.by_request ? "Propose" : "Accept");
  const no =
    (edit.state === "pending" && withReason("Reject", why, asking, act("reject"))) ||
    (edit.state === "adopted" && withReason("Revert", why, asking, act("revert")));
  const facts = [
    ["Why", edit.reason && inline(edit.reason)],
    ["Expect", edit.expect && inline(edit.expect)],
    ["Builds on", edit.follows && h("a.mono", {href: link("edits", edit.follows)}, edit.follows)],
    ["Adoption", yes && edit.by_request && "By pull request. Proposing runs the gate, then pushes this change and its evidence to the remote."],
    ["Take care", edit.caution],
    [edit.state === "rejected" ? "Rejected" : "Reverted", [edit.verdict, edit.rejected_by && `(by ${edit.rejected_by})`].filter(Boolean).join(" ")],
    ["Gate", gateResult(edit)],
  ];
  const meta = [`${edit.kind}/${edit.name}`, modelName(edit.model) ?? edit.origin].filter(Boolean);
  fill(
    node,
    h(
      ".titled",
      h(
        ".heading",
        h("h1", editTitle(edit)),
        h(".meta", badge(edit.state), edit.amended && badge("amended"), h("span.mono", edit.id), meta.map((fact) => h("span", fact)), when(edit.time)),
      ),
      h(".actions", no, yes),
    ),
    asking,
    trouble,
    edit.problems.map(problem),
    h("dl", facts.map(([label, value]) => value && [h("dt", label), h("dd", value)])),
    h(".beside", changePanel(edit), evidencePanel(edit)),
  );
  return {node, keys: {a: () => yes && yes.focus(), r: () => no && no.click()}};
}

function editsScreen(beat) {
  const side = sideList("Edits");
  const [said, body] = [h(".trouble", {role: "status"}), h("div")];
  const node = h(".split", side.node, h(".detail", said, body));
  let [edits, stamp, view] = [[], undefined, undefined];
  const drawEdit = onChange((edit) => {
    const advice = ["When a run teaches something, ", h("code", "harness refine"), " turns it into an edit, and it waits here."];
    view = edit?.id && editView(edit, (text) => (fill(said, h("p.notice.live", withLinks(text))), beat()));
    fill(body, view ? view.node : edit ? problem(edit.error) : empty("Nothing to review", advice));
  });

  function drawList(id) {
    const item = (edit) =>
      side.item(link("edits", edit.id), edit.id === id, edit.state, editTitle(edit), `${edit.kind} · `, edit.state === "pending" ? when(edit.time) : edit.state);
    const group = (title, some) => some.length > 0 && [h("h2", title), some.map(item)];
    side.node.hidden = !edits.length;
    side.draw(
      group("Pending", edits.filter((edit) => edit.state === "pending")),
      group("Decided", edits.filter((edit) => edit.state !== "pending").reverse()),
    );
  }

  let shown;
  async function refresh(pulse, moved) {
    if (moved) fill(said);
    const stale = stamp !== pulse.stamp;
    if (stale) [edits, stamp] = [await api("edits"), pulse.stamp];
    if (route()[0] !== "edits") return;
    const id = route()[1] || edits.find((edit) => edit.state === "pending")?.id;
    // Named in the address, so that the edit in view never changes under a click.
    if (id && !route()[1]) history.replaceState(null, "", link("edits", id));
    if (stale || id !== shown) drawList(id);
    shown = id;
    const edit = id && (await api(`edits/${encodeURIComponent(id)}`).catch((error) => (error.offline ? Promise.reject(error) : {error: error.message})));
    if (id === shown) drawEdit(edit ?? null);
  }

  return {node, refresh, every: 5, keys: () => ({...side.keys, ...view?.keys})};
}
