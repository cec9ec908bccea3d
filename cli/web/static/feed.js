// A run's events, as harness/trajectory/descriptions.py describes them. Only three pages around the reader's
// place are drawn, so a long run costs no more than a short one.

const FEED_PAGE = 50;
const OUTPUTS = ["output", "check", "approval", "command"];
const NOTES = ["note", "edit", "child", "compaction", "rating"];

function rowBody(row, id) {
  if (row.markdown) return h(".prose", row.markdown.map(markdown));
  if (row.kind === "code") return folded("pre.block", id, row.text, python);
  if (OUTPUTS.includes(row.kind)) return folded("pre.block", id, row.text);
  return folded(".words", id, row.text, undefined, row.kind === "runner" || row.kind === "agent" ? 6 : 30);
}

// `owner` is the run or the edit that the row belongs to. The row that was `sought` is shown whole.
function rowView(owner, row, position, sought) {
  const id = `${owner} ${row.seq}`;
  const href = row.link && linkTo(row.kind === "edit" ? "edits" : "runs", row.link);
  const whole = row.file && linkTo("output", owner, row.file);
  const note = NOTES.includes(row.kind);
  const style = [note ? "note" : OUTPUTS.includes(row.kind) ? "output" : row.kind, row.tone, sought && "marked"];
  const details = (title) => row.detail && h("details", {open: sought}, h("summary", title), h(".words", row.detail));
  const picture = ({media_type, data}, number) =>
    h(
      "button.picture",
      {class: kept.has(`large ${id} ${number}`) && "large", onclick: () => change(`large ${id} ${number}`, !kept.has(`large ${id} ${number}`))},
      h("img", {src: `data:${media_type};base64,${data}`, alt: "An image from this event", onload: redraw}),
    );
  return h(
    "article.row",
    {key: row.seq, class: style.filter(Boolean).join(" "), "data-seq": row.seq, "data-position": position},
    h(
      "header",
      row.label && h("span.label", row.state && !note ? `${row.label}: ${row.state}` : row.label),
      row.subject && h(href ? "a.said" : "span.said", {href: href || null}, row.subject),
      row.time && h("span.seq", {title: new Date(row.time).toString()}, `#${row.seq}`),
    ),
    row.kind === "model" && details("Thinking"),
    row.text && rowBody(row, !sought && row.time && id),
    whole && h("a.more", {href: whole, target: "_blank"}, "Open the whole output"),
    row.kind !== "model" && details(note ? "Details" : "Its reason"),
    row.images?.map(picture),
  );
}

// A place is {position, offset}: the row at the top of the view, and how far above the top it begins.
// With `end`, the view follows the last row. It is kept for each visit, so a reload and Back return to it.
const placeName = () => `place ${visit()}`;

function jumpTo(place) {
  if (find(".feed")) find(".feed").anchor = null;
  change(placeName(), place);
}

// Notes where the reader has scrolled to.
function notePlace(feed, total) {
  if (!feed.anchor) return;
  const rows = [...feed.querySelectorAll("[data-position]")];
  const top = rows.find((row) => row.offsetTop + row.offsetHeight > feed.scrollTop) ?? rows.at(-1);
  const atBottom = feed.scrollHeight - feed.scrollTop - feed.clientHeight < 8;
  if (!top || feed.scrollTop === feed.anchor.scrollTop) return;
  const [before, position] = [kept.get(placeName()), Number(top.dataset.position)];
  const end = atBottom && Number(rows.at(-1).dataset.position) >= total - 1;
  feed.anchor = {row: top, top: top.offsetTop, scrollTop: feed.scrollTop};
  keep(placeName(), {position, offset: feed.scrollTop - top.offsetTop, end, sought: before?.sought});
  if (pageOf(before, total) !== pageOf(kept.get(placeName()), total)) redraw();
}

// After a redraw, what the reader was looking at stays where it was, whatever came or went above it.
function holdPlace(feed, place, complete) {
  const row = feed.anchor?.row.isConnected && feed.anchor.row;
  const target = row || feed.querySelector(place.end ? ".rows" : `[data-position="${place.position}"]`);
  if (!target || !(row || complete)) return;
  const leaving = row && feed.scrollTop < Math.min(feed.anchor.scrollTop, feed.scrollHeight - feed.clientHeight) - 1;
  if (place.end && leaving && target.offsetTop === feed.anchor.top) return; // Their scroll is yet to be noted.
  if (place.end) feed.scrollTop = feed.scrollHeight;
  else if (!row) feed.scrollTop = target.offsetTop + (place.offset ?? -20);
  else if (row.offsetTop !== feed.anchor.top) feed.scrollTop += row.offsetTop - feed.anchor.top;
  else return;
  feed.anchor = {row: target, top: target.offsetTop, scrollTop: feed.scrollTop};
}

const pageOf = (place, total) => Math.floor(Math.max(place?.end ? total - 1 : (place?.position ?? 0), 0) / FEED_PAGE);

// `start` is the place for a first visit.
function feedView({run, total, live = []}, start) {
  if (!kept.has(placeName())) keep(placeName(), start);
  const place = kept.get(placeName());
  const middle = pageOf(place, total) * FEED_PAGE;
  const firsts = [middle - FEED_PAGE, middle, middle + FEED_PAGE].filter((first) => first >= 0 && first < total);
  const pages = firsts.map((first) =>
    read(`runs/${run}/rows?start=${first}&end=${first + FEED_PAGE}`, Math.min(total, first + FEED_PAGE)),
  );
  const rows = pages.flatMap(({value = []}, number) =>
    value.map((row, at) => rowView(run, row, firsts[number] + at, firsts[number] + at === place.sought)),
  );
  const complete = pages.every((page) => page.value || page.error);
  const unlogged = middle + 2 * FEED_PAGE >= total && live.map((row) => rowView(run, row));
  return h(
    ".feed",
    {key: visit(), tabindex: 0, "aria-label": "Trajectory", onscroll: (event) => notePlace(event.target, total), drawn: (feed) => holdPlace(feed, place, complete)},
    pages.map(trouble),
    h(".rows", rows, unlogged),
  );
}
