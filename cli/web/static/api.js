// Calling the server, and the controls that do so.

const token = new URLSearchParams(location.search).get("token");

async function api(path, body) {
  const request = {headers: {Authorization: `Bearer ${token}`}, credentials: "same-origin"};
  if (body) Object.assign(request, {method: "POST", body: JSON.stringify(body)});
  const response = await fetch(`/api/${path}`, request).catch(() => {
    throw Object.assign(new Error("`harness serve` does not answer. Is it still running?"), {offline: true});
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// Runs `deed` with the controls of `area` held, and shows a failure in `trouble`.
async function attempt(area, trouble, deed) {
  if (area.ariaBusy === "true") return;
  area.ariaBusy = "true";
  fill(trouble);
  try {
    await deed();
  } catch (error) {
    fill(trouble, problem(error.message));
  } finally {
    area.ariaBusy = "false";
  }
}

// A button that first asks why.
function withReason(label, prompt, place, deed) {
  const input = h("input", {placeholder: prompt, "aria-label": prompt, autocomplete: "off"});
  const close = () => (fill(place), button.focus());
  const form = h(
    "form.reason",
    {
      onsubmit: (event) => (event.preventDefault(), deed(input.value)),
      onkeydown: (event) => event.key === "Escape" && close(),
    },
    input,
    h("button.danger", label),
    h("button", {type: "button", onclick: close}, "Cancel"),
  );
  const button = h("button", {onclick: () => (fill(place, form), input.focus())}, `${label}…`);
  return button;
}

// The list beside a detail. j and k move through it.
function sideList(label) {
  const node = h("nav.side", {"aria-label": label});
  const move = (step) => () => {
    const items = [...node.querySelectorAll("a.item")];
    const next = items[items.findIndex((item) => item.ariaCurrent) + step];
    next?.scrollIntoView({block: "nearest"});
    next?.click();
  };
  const item = (href, current, state, title, ...facts) =>
    h(
      "a.item",
      {href, "aria-current": current && "true"},
      dot(state),
      h("span.name", title),
      h("span.facts", facts),
    );
  function draw(...children) {
    const focused = node.contains(document.activeElement) && document.activeElement.hash;
    fill(node, children);
    [...node.querySelectorAll("a")].find((each) => each.hash === focused)?.focus();
  }
  const hints = () => h("p.hints", h("kbd", "j"), h("kbd", "k"), " move", h("kbd", "?"), " all keys");
  return {node, item, draw: (...children) => draw(children, hints()), keys: {j: move(1), k: move(-1)}};
}
