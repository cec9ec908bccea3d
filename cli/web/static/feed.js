// A window on a run's rows. It slides as the reader scrolls, so a long run costs no more than a short one.

const PAGE = 50;
const MOST_ROWS = 150;
const NEAR = 600; // pixels from an edge, where the next page is fetched

function makeFeed(source, run, report) {
  const list = h(".rows");
  const node = h(".feed", {tabindex: 0, "aria-label": "Trajectory"}, list);
  let first = 0;
  let total = 0;
  let gap = Infinity; // below the view, when it last moved
  let work = Promise.resolve();
  const end = () => first + list.childElementCount;
  const below = () => node.scrollHeight - node.scrollTop - node.clientHeight;
  const queue = (step) => (work = work.then(step).catch(report));
  const fetched = async (from, to) => (await source.rows(run, from, to)).map((row) => drawRow(row, source.linkTo));

  function steadily(anchor, change) {
    const top = anchor?.getBoundingClientRect().top;
    change();
    if (anchor?.isConnected) node.scrollTop += anchor.getBoundingClientRect().top - top;
  }

  async function later() {
    const rows = await fetched(end(), Math.min(end() + PAGE, total));
    steadily(list.lastElementChild, () => {
      list.append(...rows);
      for (; list.childElementCount > MOST_ROWS; first++) list.firstElementChild.remove();
    });
  }

  async function earlier() {
    const rows = await fetched(Math.max(first - PAGE, 0), first);
    steadily(list.firstElementChild, () => {
      list.prepend(...rows);
      first -= rows.length;
      while (list.childElementCount > MOST_ROWS) list.lastElementChild.remove();
    });
  }

  async function show(position, marked) {
    const from = Math.max(Math.min(position - PAGE / 2, total - PAGE), 0);
    fill(list, await fetched(from, Math.min(from + PAGE, total)));
    first = from;
    const target = list.children[position - first];
    if (marked) target?.classList.add("marked");
    node.scrollTop = !target ? node.scrollHeight : position ? target.offsetTop - 16 : 0;
    gap = target ? Infinity : 0;
  }

  async function slide() {
    if (first > 0 && node.scrollTop < NEAR) await earlier();
    else if (end() < total && below() < NEAR) await later();
  }

  async function grow(now) {
    const following = end() >= total && below() < 40;
    total = now;
    if (end() >= total) return;
    if (!following) return slide();
    if (total - end() > PAGE) return show(total);
    await later();
    node.scrollTop = node.scrollHeight;
  }

  // An image that loads, or a notice that appears, must not push the last row out of view.
  function stayAtEnd() {
    if (gap < 4 && end() >= total) node.scrollTop = node.scrollHeight;
  }

  new ResizeObserver(stayAtEnd).observe(node);
  list.addEventListener("load", stayAtEnd, true);
  node.onscroll = () => ((gap = below()), queue(slide));
  return {
    node,
    open: (now, position, marked) => queue(() => ((total = now), show(position, marked))),
    grow: (now) => queue(() => grow(now)),
    toStart: () => queue(() => show(0)),
    toEnd: () => queue(() => show(total)),
  };
}
