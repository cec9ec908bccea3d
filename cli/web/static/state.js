// The page is one function of the address, of what it has read, and of what the person has typed or opened.
// Whatever changes one of the three calls `redraw`. No screen holds any state of its own.
// The served page and the saved file each supply `get(path)`, `linkTo(screen, id)` and `page()`.

const root = document.body.appendChild(Object.assign(document.createElement("div"), {id: "page"}));
const find = (selector) => root.querySelector(selector);
const randomId = () => crypto.getRandomValues(new Uint32Array(3)).join("-");
const link = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;
let beat = 0; // seconds, roughly
let deeds = 0; // that have ended; each makes all that was read out of date
let keys = {}; // of the screen in view

function route() {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

// Drawn at once, so that the next key already belongs to the new address.
function go(href) {
  location.hash = href;
  redraw();
}

const readdress = (href) => history.replaceState(history.state, "", href);

// Names this entry of the browser's history, across a reload and Back.
function visit() {
  if (!history.state) history.replaceState(randomId(), "");
  return history.state;
}

// What was first shown of a thing. It is forgotten when the person goes elsewhere.
const shown = new Map();

function firstShown(name, value) {
  if (shown.get("visit") !== visit()) shown.clear();
  if (!shown.set("visit", visit()).has(name)) shown.set(name, value);
  return shown.get(name);
}

// Drafts, places and messages. They last as long as the tab, or the page if the browser stores nothing.
const kept = new Map();
try {
  for (const [name, text] of Object.entries(sessionStorage)) kept.set(name, JSON.parse(text));
} catch {}

function keep(name, value) {
  value ? kept.set(name, value) : kept.delete(name);
  try {
    value ? sessionStorage.setItem(name, JSON.stringify(value)) : sessionStorage.removeItem(name);
  } catch {}
}

function change(name, value) {
  keep(name, value);
  redraw();
}

// The attributes of a box whose text is kept.
const draft = (name) => ({value: kept.get(name) ?? "", oninput: (event) => change(name, event.target.value)});

// What is known of `path`, as {value, total, error}. It is asked for again when `version` changes, one request
// at a time, and the old value stands meanwhile. What a redraw does not read is forgotten.
const readings = new Map();

function read(path, version, slot = path) {
  const reading = readings.get(slot) ?? {};
  readings.set(slot, Object.assign(reading, {used: true}));
  const wanted = [path, version, deeds, reading.error && beat].join();
  if (!reading.loading && reading.asked !== wanted) {
    Object.assign(reading, {loading: true, asked: wanted});
    get(path)
      .then((answer) => ({...answer, path, error: null}), (error) => ({error}))
      .then((outcome) => (Object.assign(reading, outcome, {loading: false}), redraw()));
  }
  return reading;
}

function redraw() {
  for (const reading of readings.values()) reading.used = false;
  keys = {};
  const hooks = [];
  patch(root, [page()], hooks);
  for (const [slot, reading] of readings) if (!reading.used) readings.delete(slot);
  for (const hook of hooks) hook();
}

addEventListener("hashchange", () => redraw());
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || find("dialog[open]")) return;
  if (event.target.matches("input:not([type=checkbox]), textarea, select")) {
    if (event.key === "Escape") event.target.blur();
  } else if (keys[event.key]) {
    event.preventDefault();
    keys[event.key]();
  }
});
