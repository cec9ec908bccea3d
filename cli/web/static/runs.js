// The list of runs, and what a person can do to one: message it, stop it, resume it and undo its changes.

const RUN_FILTERS = {
  state: ["Status", "running", "waiting", "done", "failed", "blocked", "limit", "interrupted", "stopped"],
  kind: ["Purpose", "task", "chat", "refine", "eval"],
};
const runSubject = (about) => ({id: about.run, title: runTitle(about), href: link("runs", about.run)});
const sending = (about) => begun(runSubject(about), "send");

// The box empties at once, for the next message. One that does not arrive goes back into it, and keeps its
// key, so that trying again cannot deliver it twice.
async function send(about) {
  const [name, {run}, earlier] = [`message ${about.run}`, about, sending(about)];
  const [text, unsent] = [kept.get(name) ?? "", kept.get(`unsent ${run}`)];
  if (!text.trim()) return;
  const message = unsent?.text === text ? unsent : {text, key: randomId()};
  const work = () => Promise.allSettled(earlier).then(() => post(`runs/${run}/send`, message)).then(() => "");
  keep(name, null);
  keep(`unsent ${run}`, null);
  if (!(await act(runSubject(about), `Sending: ${text}`, work, `send ${message.key}`))) {
    keep(`unsent ${run}`, message);
    keep(name, [text, kept.get(name)].filter(Boolean).join("\n"));
  }
  route()[1] === run ? jumpTo({end: true}) : redraw();
}

// A message that was sent first may arrive second and wake the run, so that is stopped too.
function stop(about) {
  const earlier = sending(about);
  async function work() {
    await post(`runs/${about.run}/stop`);
    if (earlier.length) await Promise.allSettled(earlier).then(() => post(`runs/${about.run}/stop`));
    return "";
  }
  return act(runSubject(about), "Stopping…", work, "stop");
}

function runControl(about) {
  const [subject, version] = [runSubject(about), `${about.run} resume`];
  // Stopping loses nothing and may be urgent, so it does not wait. Half of a double click on Resume is not meant.
  if (isActive(about) || sending(about).length) return h(".actions", h("button", {onclick: (event) => event.detail < 2 && stop(about)}, "Stop"));
  const resume = () => act(subject, "Resuming…", () => post(`runs/${about.run}/resume`).then(() => ""), "resume");
  return about.status !== "done" && controls(version, guarded("", "Resume", version, resume, busy(subject, "resume")));
}

// It first lists what would happen, and then does just that or nothing.
function undoPanel(about) {
  const [name, subject] = [`undoing ${about.run}`, runSubject(about)];
  const open = (label, to) => h("button", {onclick: () => change(name, {to})}, label);
  if (isActive(about)) return h("p.quiet", "Its changes can be undone once it has stopped.");
  if (!about.changes) return null;
  if (!kept.has(name)) return h(".actions", open("Undo its last step…", 0), open("Undo everything…", 1));
  const reading = read(`runs/${about.run}/undo?at=${kept.get(name).to}`, about.changes);
  const {to, redo, plan, restored = [], removed = [], clashes = []} = reading.value ?? {};
  const version = `${about.run} undo ${plan}`;
  const undo = async () => (await act(subject, "Undoing…", () => post(`runs/${about.run}/undo`, {at: to, plan}), "undo")) && change(name, null);
  const paths = (some) => some.length > 0 && some.map((path) => h(".mono", path));
  const any = restored.length + removed.length > 0;
  return h(
    "section.panel.approval",
    h("h2", !plan ? "Undo" : !any ? "There is nothing to undo" : redo ? "Take back the last undo?" : "Undo these changes?"),
    trouble(reading),
    facts([["Restored", paths(restored)], ["Removed", paths(removed)], ["Left as it is", paths(clashes.map(({path, reason}) => `${path}: ${reason}`))]]),
    controls(version, h("button", {onclick: () => change(name, null)}, "Cancel"), any && guarded(".danger", "Undo", version, undo, busy(subject, "undo"))),
  );
}

function composer(about, approvals) {
  const asks = approvals.some((approval) => [approval.run, approval.root].includes(about.run));
  const placeholder = isActive(about) ? "Message this run" : "Send a message, and the run goes on";
  const onkeydown = (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && (event.preventDefault(), send(about));
  keys.m = () => find(".composer textarea").focus();
  return h(
    ".composer",
    asks && h("p.notice.warn", "It waits for your answer. ", h("a", {href: link("approvals")}, "See the approval")),
    outcomeOf(runSubject(about)),
    h(".entry", h("textarea", {...draft(`message ${about.run}`), rows: 1, "aria-label": "Message", placeholder, onkeydown}), h("button.primary", {onclick: () => send(about)}, "Send")),
  );
}

function runsScreen({approvals}) {
  const list = pagedList("runs", beat);
  if (!route()[1] && list.items.length) readdress(link("runs", list.items[0].run));
  const [, id, part] = route();
  const item = (run) => {
    const words = [run.title && run.name, run.purpose !== "task" && run.purpose, run.status].filter(Boolean);
    return listItem(link("runs", run.run), run.run === id, run.status, runTitle(run), words.map((word) => `${word} · `), when(run.started));
  };
  const own = (about) => ({control: runControl(about), undo: () => undoPanel(about), composer: composer(about, approvals)});
  const none = list.current && !list.narrowed && empty("No runs yet", "Start one with ", h("code", 'harness run "TASK"'), ", and follow it here.");
  const side = sideList("runs", list, id, (run) => run.run, RUN_FILTERS, h(".group", list.items.map(item)));
  return h(".split", side, h(".detail.whole", id ? runView(id, part, own) : none));
}
