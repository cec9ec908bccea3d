// Describing elements, and bringing the document into line with a description.
// A string always becomes a text node, so nothing that is shown can be markup. An element that is described
// again is kept, and with it its focus, its selection and its scroll position.

class View {
  constructor(name, attributes, children) {
    Object.assign(this, {name, attributes, children});
  }
}

// h("a.chip", {href}, "text"). Among siblings, `key` says which element this is.
// `drawn` is called with the element after each redraw.
function h(name, ...parts) {
  const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
  const children = parts.flat(Infinity).filter((part) => part || part === 0);
  return new View(name, attributes, children.map((child) => (child instanceof View ? child : String(child))));
}

function created(view, parent) {
  if (!(view instanceof View)) return document.createTextNode(view);
  const tag = view.name.split(".")[0] || "div";
  return document.createElementNS(tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI, tag);
}

function update(node, view, hooks) {
  if (!(view instanceof View)) {
    if (node.data !== view) node.data = view;
    return;
  }
  const {key, drawn, ...now} = view.attributes;
  now.class = [...view.name.split(".").slice(1), now.class].filter(Boolean).join(" ") || null;
  patch(node, view.children, hooks);
  for (const [name, before] of Object.entries({...now, ...node.described})) {
    const value = now[name];
    // What a handler returns is dropped, since `false` would cancel the event.
    if (name.startsWith("on")) node[name] = value ? (event) => void value(event) : null;
    else if (name === "value" || name === "checked") node[name] !== value && (node[name] = value);
    else if (value === false || value == null) node.removeAttribute(name);
    else if (value !== before || !node.hasAttribute(name)) node.setAttribute(name, value);
  }
  node.described = now;
  if (drawn) hooks.push(() => drawn(node));
}

function patch(parent, views, hooks) {
  const unused = new Map([...parent.childNodes].map((node) => [node.identity, node]));
  const counts = new Map();
  const nodes = views.map((view) => {
    const kind = `${view.name} ${view.attributes?.key}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    const identity = `${kind} ${counts.get(kind)}`;
    const node = unused.get(identity) ?? Object.assign(created(view, parent), {identity});
    unused.delete(identity);
    update(node, view, hooks);
    return node;
  });
  for (const node of unused.values()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}
