// A patch, as a list of its files and then their lines. Code comes first, since it needs the closest reading.

const DIFF_LINES = 500; // of one file, drawn at a time
const PROSE = /\.(md|txt|ya?ml|jsonl?|csv)$/i;

function filesIn(diff) {
  const files = [];
  let [file, before, after] = [{lines: []}, 0, 0];
  for (const text of diff.replace(/\n$/, "").split("\n")) {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(text);
    if (text.startsWith("diff --git ")) {
      const path = /^diff --git a\/(.*) b\/\1$/.exec(text)?.[1] ?? text.slice(11);
      files.push((file = {path, code: !PROSE.test(path), lines: [], added: 0, removed: 0}));
    } else if (hunk) {
      [file.begun, before, after] = [true, +hunk[1], +hunk[2]];
      if (before > 1 || after > 1) file.lines.push({text});
    } else if (!file.begun) {
      if (!/^(index |--- |\+\+\+ |(new|deleted) file mode 100644|$)/.test(text)) file.lines.push({text});
    } else if (text[0] === "+") file.lines.push({kind: "added", number: (file.added++, after++), text});
    else if (text[0] === "-") file.lines.push({kind: "removed", number: (file.removed++, before++), text});
    else if (text[0] === " ") file.lines.push({kind: "same", number: (before++, after++), text});
    else file.lines.push({text});
  }
  return files.sort((one, other) => other.code - one.code);
}

function lineCounts(files) {
  const sum = (side) => files.reduce((total, file) => total + file[side], 0).toLocaleString("en");
  return h("span.counts.mono", h("span.plus", `+${sum("added")}`), " ", h("span.minus", `−${sum("removed")}`));
}

function fileView(id, file) {
  const name = `lines ${id} ${file.path}`;
  const most = kept.get(name) ?? DIFF_LINES;
  const line = ({kind, number, text}) =>
    kind ? h(".line", {class: kind}, h("span.at", number), h("span.sign", text[0]), h("span", text.slice(1))) : h(".line.gap", text);
  return h(
    ".file",
    {key: file.path},
    h(".line.name", file.path),
    file.lines.slice(0, most).map(line),
    file.lines.length > most && h("button.more", {onclick: () => change(name, most * 4)}, plural(file.lines.length - most, "more line")),
  );
}

function diffPanel(id, title, diff) {
  const files = filesIn(diff);
  const unshown = diff.split(/^diff --git /m)[0].trim(); // what the patch says of files that it leaves out
  const show = (number) => (event) => event.target.closest(".panel").querySelectorAll(".file")[number].scrollIntoView();
  const listed = (file, number) =>
    h("li", h("button.more.mono", {onclick: show(number)}, file.path), file.code && badge("code"), lineCounts([file]));
  return panel(
    ".change",
    title,
    lineCounts(files),
    unshown && h("p.quiet.words", unshown.replace(/^# /gm, "")),
    files.length > 1 && h("ul.files", {"aria-label": "Files"}, files.map(listed)),
    diff ? h(".diff", files.map((file) => fileView(id, file))) : h("p.quiet", "It changes no file."),
  );
}
