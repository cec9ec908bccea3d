// One event. `linkTo(screen, id)` gives the address of a run or an edit, if this page has it.

function rowBody(row) {
  if (row.kind === "code") return folded("pre.block", row.text, python);
  if (row.kind === "output") return folded("pre.block", row.text);
  if (row.kind === "model" || row.kind === "ending") return folded(".words", row.text, markdown, 60);
  return folded(".words", row.text, undefined, row.kind === "user" ? 30 : 6);
}

function picture(image) {
  const source = `data:${image.media_type};base64,${image.data}`;
  const enlarge = (event) => event.currentTarget.classList.toggle("large");
  return h("button.picture", {onclick: enlarge}, h("img", {src: source, alt: "An image from this event"}));
}

function drawRow(row, linkTo) {
  const href = (row.run && linkTo("runs", row.run)) || (row.edit && linkTo("edits", row.edit));
  const note = row.kind === "note";
  const details = (title) => row.detail && h("details", h("summary", title), folded(".words", row.detail));
  return h(
    `article.row.${row.kind}.${row.tone ?? ""}`,
    {"data-seq": row.seq},
    h(
      "header",
      row.label && h("span.label", row.label),
      note && row.text && h(href ? "a.said" : "span.said", {href: href || null}, row.text),
      h("span.seq", {title: new Date(row.time).toLocaleString()}, `#${row.seq}`),
    ),
    row.kind === "model" && details("Thinking"),
    !note && row.text && rowBody(row),
    row.kind !== "model" && details(note ? "Details" : "Its reason"),
    row.images?.map(picture),
  );
}
