// The bar, the keys, and the beat that keeps the screen in view up to date.
// A screen is {node, refresh(pulse, moved), every, keys()}: it is refreshed `every` so many beats.

const SCREENS = new Map([
  ["edits", ["Edits", editsScreen]],
  ["runs", ["Runs", runsScreen]],
  ["history", ["History", historyScreen]],
  ["approvals", ["Approvals", approvalsScreen]],
]);
const KEYS = [
  ["1 2 3 4", "Edits, runs, history, approvals"],
  ["j k", "Next or previous in the list"],
  ["a", "Go to Accept; Enter presses it"],
  ["r", "Reject or revert, with a reason"],
  ["m", "Message the run"],
  ["g G", "First or last event"],
  ["Esc", "Leave a box"],
];
const BEAT = 1000; // milliseconds

const [main, place, outage] = [h("main"), h("span.place"), h(".outage")];
const tabs = new Map([...SCREENS].map(([name, [title]]) => [name, h("a", {href: link(name)}, title, h("span.count"))]));
const help = h(
  "dialog",
  {"aria-label": "Keys", onclick: () => help.close()},
  h("h2", "Keys"),
  h("dl", KEYS.map(([keys, effect]) => [h("dt", keys.split(" ").map((key) => h("kbd", key))), h("dd", effect)])),
);
let [current, inView, lastPulse, beats] = [undefined, undefined, undefined, 0];
let beating = Promise.resolve();

function drawBar(pulse) {
  tabs.get("edits").lastChild.textContent = pulse.pending || "";
  tabs.get("approvals").lastChild.textContent = pulse.approvals.length || "";
  fill(place, pulse.name, pulse.branch && h("span.chip.mono", pulse.branch));
  const waiting = pulse.pending + pulse.approvals.length;
  document.title = `${waiting ? `(${waiting}) ` : ""}${pulse.name} · Git Harness`;
}

async function update(forced, moved) {
  try {
    const pulse = moved && lastPulse ? lastPulse : await api("pulse");
    const due = forced || pulse.stamp !== lastPulse?.stamp || ++beats % inView.every === 0 || outage.firstChild;
    drawBar((lastPulse = pulse));
    if (due) await inView.refresh(pulse, moved);
    fill(outage);
  } catch (error) {
    if (outage.dataset.said !== error.message || !outage.firstChild) fill(outage, problem(error.message));
    outage.dataset.said = error.message;
  }
}

// One at a time, so that an old answer never draws over a new one.
const beat = (forced = true, moved = false) => (beating = beating.then(() => update(forced, moved)));

function navigate() {
  const name = SCREENS.has(route()[0]) ? route()[0] : "edits";
  if (name !== route()[0]) history.replaceState(null, "", link(name));
  if (name !== current) {
    [current, inView] = [name, SCREENS.get(name)[1](beat)];
    fill(main, inView.node);
    for (const [each, tab] of tabs) tab.ariaCurrent = each === name ? "page" : null;
  }
  return beat(true, true);
}

async function keepUp() {
  await navigate();
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, document.hidden ? 5 * BEAT : BEAT));
    await beat(false);
  }
}

document.body.append(h("header.bar", brand(), h("nav", {"aria-label": "Screens"}, [...tabs.values()]), place), outage, main, help);
addEventListener("hashchange", navigate);
onKeys(() => {
  if (help.open) return {};
  const numbers = [...tabs.values()].map((tab, number) => [number + 1, () => tab.click()]);
  return {...Object.fromEntries(numbers), "?": () => help.showModal(), ...inView.keys?.()};
});
keepUp();
