// One edit: its diff beside the events that caused it, and what a reviewer can do with it.

const TRIGGERS = {
  user: ["live", "From the user's own words"],
  output: ["warn", "From cell output or the agent's conclusion, not the user's words"],
  tool: ["", "From a tool, with no run"],
};
const DOING = {accept: "Accepting…", propose: "Running the gate, then proposing…", reject: "Rejecting…", revert: "Reverting…", gate: "Running the gate…"};
const WHY = "Why? The refiner is shown this.";
const editTitle = (edit) => edit.summary.replace(/^(update|delete) /, (verb) => verb[0].toUpperCase() + verb.slice(1)) || edit.name;
const editSubject = (edit) => ({id: edit.id, title: editTitle(edit), href: link("edits", edit.id)});
const editState = (edit) => (edit.state === "pending" && edit.request ? "proposed" : edit.state);
const editVersion = (edit) => [edit.id, edit.commit, edit.state, edit.by_request].join();
const commitsRead = (edit) => firstShown(edit.id, new Set([edit.commit]));
const ask = (edit, deed, body) => post(`edits/${edit.id}/${deed}`, {commit: edit.commit, ...body});
const decide = (edit, deed, body) => act(editSubject(edit), DOING[deed], () => ask(edit, deed, body), deed === "gate" ? deed : "");

// A commit other than the one that was first shown must be acknowledged.
function changedNotice(edit) {
  if (commitsRead(edit).has(edit.commit) || edit.state !== "pending" || busy(edit)) return null;
  const seen = h("button", {onclick: () => (commitsRead(edit).add(edit.commit), redraw())}, "I have read it again");
  return h(".notice.warn.outcome", {role: "alert"}, h("span", "This edit changed while it was on screen. Its new version is below."), seen);
}

function evidencePanel(edit) {
  const cited = edit.run && `${edit.run.slice(0, 8)}${edit.span ? ` #${edit.span.join("–")}` : ""}`;
  const href = edit.run_is_here && link("runs", edit.run, edit.span?.[0] ?? 1);
  const [tone, trigger] = TRIGGERS[edit.trigger];
  return panel(
    ".evidence",
    "Evidence",
    cited && h(href ? "a.mono" : "span.mono", {href}, cited),
    h("p.trigger", {class: tone}, trigger),
    edit.rows.length ? h(".rows", edit.rows.map((row) => rowView(edit.id, row))) : h("p.quiet", "No events were kept with it."),
    edit.left_out > 0 && h("p.quiet", `${plural(edit.left_out, "event")} left out.`),
  );
}

function gateResult(edit, gateButton) {
  if (!edit.gate) return [h("span.quiet", "Not run. "), gateButton];
  const {passed, levels, outdated} = edit.gate;
  const finding = ({severity, text}) => h(".finding", {class: severity}, inline(text));
  const level = ({name, status, summary, findings}) =>
    h("li", badge(status, `${name} ${status}`), h("div", inline(summary), findings.map(finding)));
  return [
    h("strong", passed ? "Passed " : "Failed "),
    outdated && h("span.finding.warning", "for an earlier version of this edit or of the harness. "),
    gateButton,
    h("ul.gate", levels.map(level)),
  ];
}

// All that a reviewer should know before deciding, but for the diff and the evidence.
function editFacts(edit, gateButton, moves) {
  const other = ({id, title}) => h("div", h("a", {href: link("edits", id)}, title), " ", h("span.mono.quiet", id));
  const {url, branch} = edit.request ?? {};
  return [
    edit.problems.map(problem),
    facts([
      ["Why", edit.reason && inline(edit.reason)],
      ["Expect", edit.expect && inline(edit.expect)],
      ["Layer", moves?.length > 0 && [`It goes into the ${edit.layer} harness.`, moves]],
      ["Builds on", edit.under && other(edit.under)],
      ["Stacked on it", edit.stacked.length > 0 && [edit.stacked.map(other), h(".quiet", "Rejecting this edit rejects these too.")]],
      ["Request", edit.request && (url ? outward(url, url.split("?")[0]) : ["Pushed as ", h("code", branch), ". Open its request at your forge."])],
      ["Adoption", edit.state === "pending" && edit.by_request && !edit.request && "By pull request. Proposing runs the gate, then pushes this change and its evidence to the remote."],
      ["Take care", edit.caution],
      ["Not shared yet", edit.unshared && inline(edit.unshared)],
      [edit.state === "rejected" ? "Rejected" : "Reverted", [edit.verdict, edit.rejected_by && `(by ${edit.rejected_by})`].filter(Boolean).join(" ")],
      ["Gate", gateResult(edit, gateButton)],
    ]),
  ];
}

function editHeading(edit, title) {
  const words = [`${edit.kind}/${edit.name}`, modelName(edit.model) ?? edit.origin].filter(Boolean);
  const marks = [badge(editState(edit)), edit.amended && badge("amended"), edit.layers.length > 1 && h("span.chip", edit.layer)];
  return h(".heading", title, h(".meta", marks, h("span.mono", edit.id), words.map((word) => h("span", word)), when(edit.time)));
}

// The draft is tied to the commit whose text it began from.
function rewordPanel(edit, version) {
  const name = `rewording ${edit.id}`;
  const {commit, files} = kept.get(name);
  const texts = read(`edits/${edit.id}/texts`, commit);
  const box = ([path, text]) => {
    const oninput = (event) => keep(name, {commit, files: {...kept.get(name).files, [path]: event.target.value}});
    return h("label", {key: path}, h(".line.name", path), h("textarea.mono", {value: files[path] ?? text, spellcheck: "false", oninput}));
  };
  const save = () =>
    act(editSubject(edit), "Saving your wording…", async () => {
      commitsRead(edit).add(await ask(edit, "reword", kept.get(name)));
      keep(name, null);
      return "Your wording is on the edit's branch. It is still pending.";
    });
  const buttons = [h("button", {onclick: () => change(name, null)}, "Discard"), guarded(".primary", "Save wording", version, save, busy(edit))];
  return panel(".rewording", "Your wording", null, trouble(texts), Object.entries({...texts.value, ...files}).map(box), h(".actions", buttons));
}

// `brief` is what the list knows of it, which is enough to open the box for a reason. `onward` follows a decision.
function editView(id, brief, stamp, onward) {
  const reading = read(`edits/${encodeURIComponent(id)}`, [stamp, Math.floor(beat / 5)]);
  const edit = reading.value;
  if (edit && edit.id !== id) readdress(link("edits", edit.id));
  const [subject, version, state] = [{id}, edit && editVersion(edit), (edit ?? brief)?.state];
  const no = {pending: "Reject", adopted: "Revert"}[state];
  const changed = edit && changedNotice(edit);
  const rewording = edit && kept.has(`rewording ${id}`);
  const held = Boolean(!edit || changed || busy(subject));
  const settle = async (deed, text, done) => (await decide(edit, deed, {text})) && (done?.(), deed !== "revert" && onward(edit, deed));
  const reason = reasonForm(subject, WHY, version, settle, held);
  if (no) keys.r = () => askWhy(subject, no);
  if (!edit) return h("section.edit", {key: id}, trouble(reading), reason);

  const [deed, yes] = edit.by_request ? ["propose", edit.request ? "Propose again" : "Propose"] : ["accept", "Accept"];
  const pending = state === "pending";
  const reword = () => rewording || change(`rewording ${id}`, {commit: edit.commit, files: {}});
  const gate = pending && guarded(".more", "Run the gate", version, () => decide(edit, "gate"), busy(subject, "gate"));
  const move = (layer) =>
    act(editSubject(edit), "Moving…", async () => {
      const made = await ask(edit, "move", {layer});
      if (route()[1] === id) go(link("edits", made));
      return `Moved to the ${layer} layer, as ${made}.`;
    });
  const elsewhere = pending && edit.action === "create" ? edit.layers.filter((layer) => layer !== edit.layer) : [];
  const moves = elsewhere.map((layer) => guarded(".more", `Move to ${layer}`, version, () => move(layer), held));
  if (pending) Object.assign(keys, {a: () => aim(".edit .titled .primary"), e: reword});
  return h(
    "section.edit",
    {key: id},
    h(
      ".titled",
      editHeading(edit, h("h1", editTitle(edit))),
      controls(
        version,
        pending && h("button", {onclick: reword}, "Reword…"),
        no && h("button", {onclick: keys.r}, `${no}…`),
        pending && guarded(".primary", yes, version, () => settle(deed), held || rewording || Boolean(edit.obstacle)),
      ),
    ),
    reason,
    changed,
    outcomeOf(subject),
    trouble(reading),
    editFacts(edit, gate, moves),
    h(".beside", rewording ? rewordPanel(edit, version) : diffPanel(id, "Change", edit.diff), evidencePanel(edit)),
  );
}
