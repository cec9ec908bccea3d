// Calling the server, and the rules for every control that changes something:
// it names its object and version, it waits until they have been seen, and its outcome stays with that object.

const SEEN = 500; // milliseconds for which a thing must have stood still in view
const token = new URLSearchParams(location.search).get("token");

async function call(path, request) {
  const headers = {Authorization: `Bearer ${token}`};
  const response = await fetch(`/api/${path}`, {headers, ...request}).catch(() => {
    throw Object.assign(new Error("`harness serve` does not answer. Is it still running?"), {offline: true});
  });
  if (!response.ok) throw new Error(await response.text());
  return {value: await response.json(), total: Number(response.headers.get("X-Total-Count"))};
}

const get = (path) => call(path);
const post = async (path, body = {}) => (await call(path, {method: "POST", body: JSON.stringify(body)})).value;
const linkTo = (screen, id, file) =>
  screen === "output" ? id.startsWith("r-") && `/api/runs/${id}/output/${file}?token=${encodeURIComponent(token)}` : link(screen, id);

// A version is a string that names an object and all that its controls depend on.
// The clock of one starts again when its controls appear, when they move, and when the tab comes back.
const sightings = new Map();
const hasBeenSeen = (version) => !document.hidden && performance.now() - sightings.get(version)?.since >= SEEN;
const controls = (version, ...buttons) => h(".actions", {key: version, "data-version": version}, buttons);

function noteSightings() {
  const before = new Map(sightings);
  sightings.clear();
  for (const node of document.hidden ? [] : root.querySelectorAll("[data-version]")) {
    let top = 0; // in the layout, so that the person's own scrolling does not count
    for (let each = node; each; each = each.offsetParent) top += each.offsetTop;
    const known = before.get(node.dataset.version);
    sightings.set(node.dataset.version, known?.top === top ? known : {top, since: performance.now()});
    if (known?.top === top) continue;
    if (known) queueMicrotask(redraw);
    setTimeout(redraw, SEEN + 5);
  }
}

// It stays focusable while it is held, so that holding it never moves the focus.
function guarded(name, label, version, deed, held) {
  const ready = () => !held && hasBeenSeen(version);
  const onclick = (event) => (event.preventDefault(), ready() && deed());
  return h(`button${name}`, {key: label, "aria-disabled": !ready(), onclick}, label);
}

// A key only goes to a button. Enter presses it, and any other key, such as the rest of a sentence, leaves it.
function aim(selector) {
  const button = find(selector);
  button?.focus();
  const leave = (event) => event.target === button && !["Enter", "Tab"].includes(event.key) && (event.preventDefault(), button.blur());
  addEventListener("keydown", leave, {once: true, capture: true});
}

// A subject is {id, title, href}. Its latest outcome is kept until the person dismisses it.
const underWay = new Map(); // promises, by subject and deed
const shownOutcomes = new Set();
const busy = (subject, deed = "") => underWay.has(`${subject.id} ${deed}`);
const begun = (subject, deed) => [...underWay].filter(([name]) => name.startsWith(`${subject.id} ${deed}`)).map(([, work]) => work);
const report = (subject, tone, text) => keep("outcomes", {...kept.get("outcomes"), [subject.id]: text ? {...subject, tone, text, time: Date.now()} : undefined});

// `work` gives the words for its outcome. Deeds with different names do not wait for each other.
async function act(subject, doing, work, deed = "") {
  const name = `${subject.id} ${deed}`;
  report(subject, "live", doing);
  underWay.set(name, work());
  redraw();
  const [tone, text] = await underWay.get(name).then((said) => ["good", said], (error) => ["bad", error.message]);
  const other = kept.get("outcomes")?.[subject.id];
  if (text || other?.text === doing) report(subject, tone, text);
  underWay.delete(name);
  for (const version of sightings.keys()) if (version.includes(subject.id)) sightings.delete(version);
  deeds++;
  redraw();
  return tone === "good";
}

function outcomeView(outcome, named) {
  const text = decorated(outcome.text, /`([^`\n]+)`|(https?:\/\/\S*[^\s.,])/g, [...tagged("code"), (href) => outward(href, href.split("?")[0])]);
  return h(
    ".notice.outcome",
    {key: outcome.id, class: outcome.tone, role: outcome.tone === "bad" ? "alert" : "status"},
    h("span", named && [h("a", {href: outcome.href}, outcome.title), ": "], text),
    outcome.tone !== "live" && h("button.plain", {"aria-label": "Dismiss", onclick: () => (report(outcome), redraw())}, "×"),
  );
}

function outcomeOf(subject) {
  const outcome = kept.get("outcomes")?.[subject.id];
  shownOutcomes.add(subject.id);
  return outcome && outcomeView(outcome);
}

// Of subjects that are not in view: every refusal, all that is under way, and the latest success.
function outcomesElsewhere() {
  const all = Object.values(kept.get("outcomes") ?? {}).filter(Boolean).sort((one, other) => one.time - other.time);
  const latest = all.findLast(({tone}) => tone === "good");
  if (latest) keep("outcomes", Object.fromEntries(all.filter((each) => each.tone !== "good" || each === latest || shownOutcomes.has(each.id)).map((each) => [each.id, each])));
  const others = all.filter((each) => !shownOutcomes.has(each.id) && (each.tone !== "good" || each === latest));
  shownOutcomes.clear();
  return others.map((outcome) => outcomeView(outcome, true));
}

for (const outcome of Object.values(kept.get("outcomes") ?? {})) {
  if (outcome?.tone === "live") report(outcome, "warn", `The page was reloaded before this was answered, so check that it happened. ${outcome.text}`);
}

// A deed that first asks why. The box stays for the deed that it was opened for, whatever becomes of the subject.
function askWhy(subject, deed) {
  change(`asking ${subject.id}`, deed);
  find(`[data-reason="${CSS.escape(subject.id)}"]`)?.focus();
}

function reasonForm(subject, prompt, version, submit, held) {
  const [deed, name] = [kept.get(`asking ${subject.id}`), `reason ${subject.id}`];
  const close = () => change(`asking ${subject.id}`, null);
  const done = () => (keep(name, null), close());
  if (!deed) return null;
  return h(
    "form.reason",
    {onsubmit: (event) => event.preventDefault(), onkeydown: (event) => event.key === "Escape" && close()},
    h("input", {...draft(name), "data-reason": subject.id, placeholder: prompt, "aria-label": prompt, autocomplete: "off"}),
    guarded(".danger", deed, version, () => submit(deed.toLowerCase(), kept.get(name) ?? "", done), held || busy(subject)),
    h("button", {type: "button", onclick: close}, "Cancel"),
  );
}
