// A list that the server searches, filters and pages.

const LIST_PAGE = 50;

// It reads one item more at each end, so that j and k can cross to the next page.
function pagedList(name, version, defaults = {}) {
  const {start = 0, ...wanted} = {...defaults, ...kept.get(`list ${name}`)};
  const query = new URLSearchParams({...wanted, start: Math.max(start - 1, 0), end: start + LIST_PAGE + 1});
  const reading = read(`${name}?${query}`, version, `list ${name}`);
  const {value: near = [], total = 0} = reading;
  const current = reading.path === `${name}?${query}`;
  const set = (changes) => change(`list ${name}`, {...wanted, start: 0, ...changes});
  if (current && start && start >= total) queueMicrotask(() => set({start: Math.max(start - LIST_PAGE, 0)}));
  const turn = (label, sign, to) =>
    h("button.plain", {"aria-label": label, disabled: to < 0 || to >= total, onclick: () => set({start: to})}, sign);
  const range = `${(start + 1).toLocaleString("en")}–${Math.min(start + LIST_PAGE, total).toLocaleString("en")} of ${total.toLocaleString("en")}`;
  return {
    reading, near, current, wanted, set, start,
    items: near.filter(({place}) => place >= start && place < start + LIST_PAGE),
    narrowed: Object.entries(wanted).some(([key, value]) => value && value !== defaults[key]),
    pager: total > LIST_PAGE && h(".pager", turn("Previous page", "‹", start - LIST_PAGE), h("span", range), turn("Next page", "›", start + LIST_PAGE)),
  };
}

// `filters` gives, for each field, its title and its values. Enter in the box calls `open` with the text.
function searchBar(list, label, filters = {}, open) {
  keys["/"] = () => find(".search input").select();
  const filter = ([field, [title, ...values]]) =>
    h(
      "select",
      {"aria-label": title, value: list.wanted[field] ?? "", onchange: (event) => (event.target.blur(), list.set({[field]: event.target.value}))},
      h("option", {value: ""}, title),
      values.map((value) => h("option", {value}, value)),
    );
  const oninput = (event) => list.set({q: event.target.value});
  const onkeydown = (event) => event.key === "Enter" && open && event.target.value.trim() && (event.target.blur(), open(event.target.value.trim()));
  return h(".search", h("input", {value: list.wanted.q ?? "", "aria-label": label, placeholder: label, oninput, onkeydown}), Object.entries(filters).map(filter));
}

function listItem(href, current, state, title, ...words) {
  const drawn = (node) => {
    if (current && !node.wasCurrent) node.scrollIntoView({block: "nearest", inline: "nearest"});
    node.wasCurrent = current;
  };
  return h("a.item", {key: href, href, "aria-current": current, drawn}, dot(state), h("span.name", title), h("span.facts", words));
}

// The list beside a detail. `id` is the item in view, and `idOf` gives an item's.
function sideList(screen, list, id, idOf, filters, body, foot) {
  const move = (step) => () => {
    const at = list.near.findIndex((item) => idOf(item) === id);
    const next = at < 0 ? list.items[0] : list.near[at + step];
    if (!next) return;
    keep(`list ${screen}`, {...list.wanted, start: next.place - (next.place % LIST_PAGE)});
    go(link(screen, idOf(next)));
  };
  Object.assign(keys, {j: move(1), k: move(-1)});
  const open = async (q) => {
    const {value} = await get(`${screen}?${new URLSearchParams({...list.wanted, q, end: 1})}`).catch(() => ({value: []}));
    go(link(screen, value[0] ? idOf(value[0]) : q));
  };
  return h(
    "nav.side",
    {"aria-label": screen, hidden: !list.reading.total && !list.narrowed && list.current},
    searchBar(list, `Search ${screen}`, filters, open),
    h(".items", trouble(list.reading), body, list.current && !list.items.length && h("p.quiet", "Nothing matches.")),
    foot,
    list.pager,
    h("p.hints", h("kbd", "j"), h("kbd", "k"), " move", h("kbd", "?"), " all keys"),
  );
}
