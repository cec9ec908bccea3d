// The served page: the bar, the screen that the address names, and the outcomes of what is not in view.

const SCREENS = new Map([
  ["edits", ["Edits", editsScreen]],
  ["runs", ["Runs", runsScreen]],
  ["history", ["History", historyScreen]],
  ["approvals", ["Approvals", approvalsScreen]],
]);
const KEYS = [
  ["1 2 3 4", "Edits, runs, history, approvals"],
  ["j k", "Next or previous in the list"],
  ["/", "Search the list"],
  ["a", "Go to Accept; Enter presses it"],
  ["r", "Reject or revert, with a reason"],
  ["e", "Reword the edit"],
  ["x t", "Choose the edit; decide the chosen together"],
  ["m", "Message the run"],
  ["f n N", "Find in the run; next and previous"],
  ["g G", "First or last event"],
  ["Esc", "Leave a box"],
];

function keysDialog() {
  keys["?"] = () => find("dialog").showModal();
  const rows = KEYS.map(([some, effect]) => [h("dt", some.split(" ").map((key) => h("kbd", key))), h("dd", effect)]);
  return h("dialog", {"aria-label": "Keys", onclick: () => find("dialog").close()}, h("h2", "Keys"), h("dl", rows));
}

function bar(pulse) {
  const counts = {edits: pulse?.pending ?? 0, approvals: pulse?.approvals.length ?? 0};
  const waiting = counts.edits + counts.approvals;
  if (pulse) document.title = `${waiting ? `(${waiting}) ` : ""}${pulse.name} · Git Harness`;
  const tab = ([name, [title]], number) => {
    keys[number + 1] = () => go(link(name));
    return h("a", {href: link(name), "aria-current": name === route()[0] && "page"}, title, counts[name] > 0 && h("span.count", counts[name]));
  };
  const place = h("span.place", pulse?.name, pulse?.branch && h("span.chip.mono", pulse.branch));
  return h("header.bar", brand(), h("nav.tabs", {"aria-label": "Screens"}, [...SCREENS].map(tab)), place);
}

function page() {
  if (!SCREENS.has(route()[0])) readdress(link("edits"));
  const {value: pulse, error} = read("pulse", beat);
  const screen = h("main", {key: route()[0]}, pulse && SCREENS.get(route()[0])[1](pulse));
  // At the bottom, where a message that comes or goes moves no control.
  const tray = h("footer.tray", error && problem(error.message), outcomesElsewhere());
  return h(".frame", {drawn: noteSightings}, bar(pulse), screen, tray, keysDialog());
}

function keepUp() {
  beat++;
  setTimeout(keepUp, document.hidden ? 5000 : 1000);
  redraw();
}

document.addEventListener("visibilitychange", redraw);
keepUp();
