// The queue of edits, and deciding several at once.

const EDIT_FILTERS = {state: ["State", "pending", "adopted", "reverted", "rejected"], kind: ["Kind", "memory", "prompt", "skill", "agent"]};
const TOGETHER = "together";
const chosen = () => kept.get("chosen") ?? [];

function choose(ids, wanted) {
  const others = chosen().filter((id) => !ids.includes(id));
  change("chosen", wanted ? [...others, ...ids] : others);
}

// Each chosen edit with its diff. Every one is decided by its own request, and has its own outcome.
function togetherView(stamp) {
  const subject = {id: TOGETHER, title: "Several edits", href: link("edits", TOGETHER)};
  const readings = chosen().map((id) => read(`edits/${id}`, busy(subject) || stamp));
  const edits = readings.map(({value}) => value).filter(Boolean).sort((one, other) => one.time.localeCompare(other.time));
  const pending = edits.filter((edit) => edit.state === "pending");
  const changed = new Map(edits.map((edit) => [edit, changedNotice(edit)]));
  const version = [TOGETHER, ...pending.map(editVersion)].join();
  const held = busy(subject) || !pending.length || readings.some(({value, error}) => !value && !error) || [...changed.values()].some(Boolean);
  const decideAll = (deed, some, text, done) =>
    act(subject, DOING[deed], async () => {
      const taken = [];
      for (const edit of some) {
        await ask(edit, deed, {text}).then(
          () => (taken.push(edit.id), report(edit)),
          (error) => report(editSubject(edit), "bad", error.message),
        );
      }
      choose(taken, false);
      if (taken.length < some.length) throw new Error(`${taken.length} of ${some.length} went through. The others are still chosen, each with its reason.`);
      done?.();
      return `${{accept: "Adopted", propose: "Proposed", reject: "Rejected"}[deed]} ${plural(taken.length, "edit")}.`;
    });
  const yes = (label, some) => some.length > 0 && guarded(".primary", `${label} ${some.length}`, version, () => decideAll(label.toLowerCase(), some), held);
  Object.assign(keys, {a: () => aim(".edit .titled .primary"), r: () => askWhy(subject, "Reject")});
  const card = (edit) =>
    h(
      "article.chosen",
      {key: edit.id},
      h(".titled", editHeading(edit, h("h2", h("a", {href: link("edits", edit.id)}, editTitle(edit)))), h("button.plain", {onclick: () => choose([edit.id], false)}, "Leave out")),
      changed.get(edit),
      outcomeOf(edit),
      editFacts(edit),
      diffPanel(edit.id, TRIGGERS[edit.trigger][1], edit.diff),
    );
  return h(
    "section.edit",
    {key: TOGETHER},
    h(
      ".titled",
      h(".heading", h("h1", `${plural(chosen().length, "edit")} chosen`)),
      pending.length > 0 &&
        controls(version, h("button", {onclick: keys.r}, "Reject…"), yes("Propose", pending.filter((edit) => edit.by_request)), yes("Accept", pending.filter((edit) => !edit.by_request))),
    ),
    // Newest first, since rejecting an edit takes with it those that are stacked on it.
    reasonForm(subject, WHY, version, (deed, text, done) => decideAll(deed, pending.toReversed(), text, done), held),
    outcomeOf(subject),
    readings.map(trouble),
    edits.map(card),
  );
}

function editsScreen({stamp, layers}) {
  const list = pagedList("edits", stamp, {queue: true});
  const waiting = list.items.filter((edit) => edit.state === "pending");
  // Named in the address, so that the edit in view never changes by itself.
  if (!route()[1] && waiting.length) readdress(link("edits", waiting[0].id));
  const id = route()[1];
  const brief = list.near.find((edit) => edit.id === id);

  // Only if the person is still at that edit, and has begun nothing else there.
  function onward(edit, deed) {
    const gone = [edit.id, ...(deed === "reject" ? edit.stacked.map((each) => each.id) : [])];
    const open = list.near.filter((each) => editState(each) === "pending" && !gone.includes(each.id));
    const next = open.find((each) => each.time > edit.time) ?? open[0];
    choose(gone, false);
    if (next && route()[1] === edit.id && !document.activeElement.matches("input, textarea")) go(link("edits", next.id));
  }

  const tick = (label, ids) =>
    h("input", {type: "checkbox", "aria-label": label, checked: ids.every((each) => chosen().includes(each)), onchange: (event) => choose(ids, event.target.checked)});
  const item = (edit) => {
    const standing = edit.obstacle ? h("span.minus", "no longer applies") : editState(edit) === "pending" ? when(edit.time) : editState(edit);
    const words = [layers.length > 1 && edit.layer, edit.kind].filter(Boolean).map((word) => `${word} · `);
    return h(
      ".choice",
      {key: edit.id},
      listItem(link("edits", edit.id), edit.id === id, editState(edit), editTitle(edit), words, standing),
      edit.state === "pending" && tick(`Choose ${editTitle(edit)}`, [edit.id]),
    );
  };
  const decided = list.items.filter((edit) => edit.state !== "pending");
  const groups = [
    waiting.length > 0 && h(".group", {key: "pending"}, h("h2", "Pending", tick("Choose all on this page", waiting.map((edit) => edit.id))), waiting.map(item)),
    decided.length > 0 && h(".group", {key: "decided"}, h("h2", "Decided"), decided.map(item)),
  ];
  const foot = chosen().length > 0 && h(".pager", h("a", {href: link("edits", TOGETHER)}, `Decide ${chosen().length} together`), h("button.plain", {onclick: () => choose(chosen(), false)}, "Clear"));
  if (brief?.state === "pending") keys.x = () => choose([id], !chosen().includes(id));
  if (foot) keys.t = () => go(link("edits", TOGETHER));

  const filters = {...EDIT_FILTERS, ...(layers.length > 1 && {layer: ["Layer", ...layers]})};
  const advice = ["When a run teaches something, ", h("code", "harness refine"), " turns it into an edit, and it waits here."];
  const detail = id === TOGETHER ? togetherView(stamp) : id ? editView(id, brief, stamp, onward) : list.current && empty("Nothing to review", advice);
  return h(".split", sideList("edits", list, id, (edit) => edit.id, filters, groups, foot), h(".detail", {key: id}, detail));
}
