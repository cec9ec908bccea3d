// What agents are asking a person for.

function approvalCard(approval, answered) {
  const [asking, trouble, node] = [h("div"), h(".trouble"), h("section.panel.approval")];
  const act = (deed, body) =>
    attempt(node, trouble, async () => answered(approval, deed, body, await api(`approvals/${approval.id}/${deed}`, body)));
  // The second half of a double click could land on the card that moved up.
  const grant = (body) => (event) => event.detail < 2 && act("grant", body);
  return fill(
    node,
    h("h2", approval.question),
    h(".meta", h("a", {href: link("runs", approval.run)}, approval.name || approval.title || approval.run), h("span", approval.workspace), when(approval.asked)),
    h("pre.block", approval.subject), // Never folded: all that would run is in view.
    h("dl", h("dt", "Its reason"), h("dd", approval.reason)),
    h(
      ".actions",
      withReason("Deny", "Why? The agent is told this.", asking, (text) => act("deny", {text})),
      approval.lasting && h("button", {onclick: grant({always: true})}, "Always grant"),
      h("button.primary", {onclick: grant({})}, "Grant"),
    ),
    asking,
    trouble,
  );
}

function approvalsScreen(beat) {
  const [said, list] = [h(".trouble", {role: "status"}), h(".cards")];
  const none = empty("Nothing is waiting", "When an agent needs more than its sandbox allows, it asks here.");
  const title = h("h1", "Approvals");
  const cards = new Map();
  function answered(approval, deed, {always}, active) {
    const later = !active && [" It takes effect when ", h("a", {href: link("runs", approval.run)}, "the run"), " is resumed."];
    const verdict = always ? "Granted for always" : deed === "grant" ? "Granted" : "Denied";
    const subject = approval.subject.length > 80 ? `${approval.subject.slice(0, 80)}…` : approval.subject;
    fill(said, h("p.notice.live", `${verdict}: `, h("code", subject), later));
    return beat();
  }

  // Cards come and go one by one, so that a reason being typed stays.
  function refresh({approvals}) {
    for (const [id, card] of cards) {
      if (!approvals.some((approval) => approval.id === id)) card.remove(), cards.delete(id);
    }
    for (const approval of approvals.filter(({id}) => !cards.has(id))) {
      cards.set(approval.id, list.appendChild(approvalCard(approval, answered)));
    }
    [none.hidden, title.hidden] = [cards.size > 0, cards.size === 0];
  }
  return {node: h(".detail", h(".page.narrow", title, said, list, none)), refresh, every: 1};
}
