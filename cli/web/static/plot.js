// One figure by commit. A line joins only points that the same model earned on the same cases.

const PLOT = {width: 520, height: 210, left: 54, right: 42, top: 14, bottom: 30};

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 4, 6, 8, 10].find((step) => step * unit >= value);
}

// A point is {commit, value, text, basis, interval}, oldest first.
function plot(title, note, points, format, ceiling) {
  if (!points.length) return panel("", title, note, h("p.quiet", "The evals did not record this."));
  const {width, height, left, right, top, bottom} = PLOT;
  const most = ceiling ?? roundUp(Math.max(...points.map((point) => point.value)) || 0.01);
  const x = (number) => left + 16 + (width - left - right - 16) * (points.length > 1 ? number / (points.length - 1) : 0.5);
  const y = (value) => top + (height - top - bottom) * (1 - value / most);
  const level = (value) => [
    h("line.grid", {x1: left, x2: width - 12, y1: y(value), y2: y(value)}),
    h("text", {x: left - 8, y: y(value) + 4, "text-anchor": "end"}, format(value)),
  ];
  const joined = (number) => number > 0 && points[number - 1].basis === points[number].basis;
  const path = points.map((point, number) => `${joined(number) ? "L" : "M"}${x(number)} ${y(point.value)}`);
  const mark = ({commit, value, text, interval}, number) => [
    interval && h("line.range", {x1: x(number), x2: x(number), y1: y(interval[0]), y2: y(interval[1])}),
    h("circle", {cx: x(number), cy: y(value), r: 4}, h("title", `${commit.subject}: ${text}`)),
    (points.length - 1 - number) % Math.ceil(points.length / 7) === 0 &&
      h("text.mono", {x: x(number), y: height - 10, "text-anchor": "middle"}, commit.commit.slice(0, 7)),
  ];
  const frame = {viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${title} by commit`};
  const parts = [[0, most / 2, most].map(level), h("path", {d: path.join("")}), points.map(mark)];
  return panel("", title, note, h("svg.plot", frame, parts));
}
