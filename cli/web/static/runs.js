// The list of runs, and one of them live, with a box to message it.

const liveSource = {
  linkTo: link,
  about: (run, at) => api(`runs/${encodeURIComponent(run)}?at=${at || 0}`),
  rows: (run, start, end) => api(`runs/${encodeURIComponent(run)}/rows?start=${start}&end=${end}`),
};
const drafts = new Map(); // by run, so that looking elsewhere loses no typing

function liveRun(run, at, beat) {
  const view = runView(liveSource, run, at);
  const [trouble, waiting, control] = [h(".trouble"), h("div"), h("span")];
  const box = h("textarea", {rows: 1, "aria-label": "Message", placeholder: "Message this run"});
  const form = h("form.composer", waiting, trouble, h(".entry", box, h("button.primary", "Send")));
  const act = (deed, body, then) =>
    attempt(form, trouble, async () => {
      await api(`runs/${encodeURIComponent(run)}/${deed}`, body);
      then?.();
      await beat();
      view.toEnd();
    });
  let key; // the same until the text changes, so that a retry cannot deliver it twice
  box.value = drafts.get(run) ?? "";
  box.oninput = () => (drafts.set(run, box.value), (key = undefined));
  box.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    const text = box.value;
    key ??= crypto.getRandomValues(new Uint32Array(3)).join("-");
    const clear = () => ((box.value = box.value.replace(text, "")), box.oninput());
    if (text.trim()) act("send", {text, key}, clear);
  };
  view.tools.append(control);
  view.node.append(form);

  const drawControl = onChange((status) => {
    const active = isActive({status});
    box.placeholder = active ? "Message this run" : "Send a message, and the run goes on";
    const deed = active ? "Stop" : ["interrupted", "limit", "failed"].includes(status) && "Resume";
    fill(control, deed && h("button", {onclick: () => act(deed.toLowerCase(), {})}, deed));
  });
  const drawWaiting = onChange((asks) =>
    fill(waiting, asks && h("p.notice.warn", "It waits for your answer. ", h("a", {href: link("approvals")}, "See the approval"))),
  );

  async function refresh(pulse) {
    const about = await view.refresh();
    if (about) drawControl(about.status);
    drawWaiting(pulse.approvals.some((approval) => [approval.run, approval.root].includes(run)));
  }
  return {node: view.node, refresh, keys: {...view.keys, m: () => box.focus()}};
}

function runsScreen(beat) {
  const side = sideList("Runs");
  const body = h(".detail.whole");
  let [shown, view] = [null, undefined];
  const drawList = onChange(([runs, id]) => {
    const item = (run) =>
      side.item(link("runs", run.run), run.run === id, run.status, runTitle(run), run.purpose !== "task" && `${run.purpose} · `, `${run.status} · `, when(run.started));
    side.node.hidden = !runs.length;
    side.draw(h("h2", "Latest"), runs.map(item));
  });

  async function refresh(pulse) {
    const runs = await api("runs");
    if (route()[0] !== "runs") return;
    const [id, at] = [route()[1] || runs[0]?.run, Number(route()[2]) || 0];
    if (id && !route()[1]) history.replaceState(null, "", link("runs", id));
    drawList([runs, id]);
    if (shown !== `${id}/${at}`) {
      [shown, view] = [`${id}/${at}`, id && liveRun(id, at, beat)];
      fill(body, view?.node ?? empty("No runs yet", "Start one with ", h("code", 'harness run "TASK"'), ", and follow it here."));
    }
    await view?.refresh(pulse);
  }

  return {node: h(".split", side.node, body), refresh, every: 1, keys: () => ({...side.keys, ...view?.keys})};
}
