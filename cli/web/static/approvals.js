// What agents are asking a person for. A card keeps its place when its request goes, so no other slides there.

function approvalCard(approval, open) {
  const {id, run} = approval;
  const subject = {id, title: approval.subject.slice(0, 80), href: link("runs", run)};
  const answer = (deed, verdict, body) =>
    act(subject, "Answering…", async () => {
      const active = await post(`approvals/${id}/${deed}`, body);
      approval.answered = true;
      return `${verdict}.${active ? "" : " It takes effect when the run is resumed."}`;
    });
  const waits = open && !approval.answered;
  const asker = (each) => each && h("a", {href: link("runs", each.run)}, [each.name, each.title].filter(Boolean).join(": ") || each.run);
  const outcome = outcomeOf(subject);
  const buttons = [
    h("button", {onclick: () => askWhy(subject, "Deny")}, "Deny…"),
    approval.lasting && guarded("", "Always grant", id, () => answer("grant", "Granted for always", {always: true}), busy(subject)),
    guarded(".primary", "Grant", id, () => answer("grant", "Granted"), busy(subject)),
  ];
  return h(
    "section.panel.approval",
    {key: id, class: !waits && "settled"},
    h("h2", approval.question),
    h("pre.block", approval.subject), // Never folded: all that would run is in view.
    facts([
      ["It allows", approval.allows],
      ["For always", approval.lasting && approval.kind === "command" && "Always grant also covers any plain command that starts with these words."],
      ["Its reason", approval.reason],
      ["Asked by", [asker(approval), " ", h("span.quiet", when(approval.asked))]],
      ["Its parent", asker(approval.parent)],
      ["In", approval.workspace],
    ]),
    h(".answer", outcome || (!waits && h("p.notice", "It is no longer waiting.")), waits && controls(id, buttons)),
    reasonForm(subject, "Why? The agent is told this.", id, async (_, text, done) => (await answer("deny", "Denied", {text})) && done()),
  );
}

function approvalsScreen({approvals}) {
  const cards = firstShown("approvals", new Map());
  for (const approval of approvals) if (!cards.has(approval.id)) cards.set(approval.id, approval);
  const drawn = [...cards.values()].map((card) => approvalCard(card, approvals.some(({id}) => id === card.id)));
  const none = empty("Nothing is waiting", "When an agent needs more than its sandbox allows, it asks here.");
  return h(".detail", cards.size ? h(".page.narrow", h("h1", "Approvals"), drawn) : none);
}
