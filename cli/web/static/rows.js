// One event, as harness/trajectory/descriptions.py describes it.
// `linkTo(screen, id)` gives the address of a run or an edit, if this page has it.

const OUTPUTS = ["output", "check", "approval", "command"];
const NOTES = ["note", "edit", "child", "compaction", "rating"];

function rowBody(row) {
  if (row.kind === "code") return folded("pre.block", row.text, python);
  if (OUTPUTS.includes(row.kind)) return folded("pre.block", row.text);
  if (row.kind === "model" || row.kind === "ending") return folded(".words", row.text, markdown, 60);
  return folded(".words", row.text, undefined, row.kind === "user" ? 30 : 6);
}

function picture(image) {
  const source = `data:${image.media_type};base64,${image.data}`;
  const enlarge = (event) => event.currentTarget.classList.toggle("large");
  return h("button.picture", {onclick: enlarge}, h("img", {src: source, alt: "An image from this event"}));
}

function drawRow(row, linkTo) {
  const href = row.link && linkTo(row.kind === "edit" ? "edits" : "runs", row.link);
  const note = NOTES.includes(row.kind);
  const style = note ? "note" : OUTPUTS.includes(row.kind) ? "output" : row.kind;
  const details = (title) => row.detail && h("details", h("summary", title), folded(".words", row.detail));
  return h(
    `article.row.${style}.${row.tone ?? ""}`,
    {"data-seq": row.seq},
    h(
      "header",
      row.label && h("span.label", row.state && !note ? `${row.label}: ${row.state}` : row.label),
      row.subject && h(href ? "a.said" : "span.said", {href: href || null}, row.subject),
      h("span.seq", {title: new Date(row.time).toLocaleString()}, `#${row.seq}`),
    ),
    row.kind === "model" && details("Thinking"),
    row.text && rowBody(row),
    row.kind !== "model" && details(note ? "Details" : "Its reason"),
    row.images?.map(picture),
  );
}
