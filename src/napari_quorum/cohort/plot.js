// Plots one measure against a column of the participants. `plotted` holds the page's data.
const [WIDTH, HEIGHT, LEFT, BOTTOM, MARGIN] = [760, 400, 70, 50, 14];
const plot = byId("plot"), [measure, against] = ["measure", "against"].map(byId);
function draw(parent, tag, attributes, text = "") {
  const element = parent.appendChild(document.createElementNS(plot.namespaceURI, tag));
  Object.entries(attributes).forEach(pair => element.setAttribute(...pair));
  element.textContent = text;
  return element;
}
// An axis has a position from 0 to 1 for each value, and its ticks.
function numberAxis(values) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const rough = (most - least || Math.abs(most) || 1) / 8, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find(factor => factor * power >= rough);
  const first = Math.ceil(least / step) - 1, count = Math.floor(most / step) + 1 - first;
  const ticks = Array.from({length: count + 1}, (_, i) => +((first + i) * step).toPrecision(12));
  return {ticks, at: value => (value / step - first) / count};
}
function groupAxis(values) {
  const ticks = [...new Set(values)].sort(words.compare);
  // Points are spread sideways by the golden ratio, so that they do not hide each other.
  const aside = scan => scan === undefined ? 0 : (scan * 0.618 % 1 - 0.5) / 2;
  return {ticks, at: (value, scan) => (ticks.indexOf(value) + 0.5 + aside(scan)) / ticks.length};
}
function drawPlot() {
  const [ys, xs] = [plotted.measures[measure.selectedIndex], plotted.facts[against.selectedIndex]];
  const known = plotted.scans.map((_, i) => i).filter(i => xs[i] !== null && ys[i] !== null);
  const shown = known.filter(i => !rows[i].hidden);
  byId("plotted").textContent = `${shown.length} of ${rows.length} scans are shown.`;
  plot.replaceChildren();
  if (!known.length) return;
  const isNumeric = known.every(i => typeof xs[i] === "number");
  const across = (isNumeric ? numberAxis : groupAxis)(known.map(i => xs[i]));
  const up = numberAxis(known.map(i => ys[i]));
  const x = (...value) => LEFT + across.at(...value) * (WIDTH - LEFT - MARGIN);
  const y = value => HEIGHT - BOTTOM - up.at(value) * (HEIGHT - BOTTOM - MARGIN);
  for (const tick of up.ticks) {
    draw(plot, "line", {x1: LEFT, x2: WIDTH - MARGIN, y1: y(tick), y2: y(tick)});
    draw(plot, "text", {x: LEFT - 6, y: y(tick) + 4, class: "end"}, tick);
  }
  across.ticks.forEach(tick => draw(plot, "text", {x: x(tick), y: HEIGHT - BOTTOM + 18}, tick));
  draw(plot, "text", {x: (LEFT + WIDTH) / 2, y: HEIGHT - 8}, against.value);
  draw(plot, "text", {transform: `translate(14 ${(HEIGHT - BOTTOM) / 2}) rotate(-90)`}, measure.value);
  // The worst scans come first, and are drawn last, so that they lie on top.
  for (const i of shown.reverse()) {
    const [name, anchor, style] = plotted.scans[i], link = draw(plot, "a", {href: `#${anchor}`});
    draw(link, "title", {}, `${name}: ${xs[i]}, ${ys[i]}`);
    draw(link, "circle", {cx: x(xs[i], i), cy: y(ys[i]), r: 4.5, class: style});
  }
}
for (const menu of [measure, against]) {
  menu.selectedIndex = Math.max([...menu.options].findIndex(one => one.value === view.get(menu.id)), 0);
  menu.addEventListener("change", () => { remember(menu.id, menu.value); drawPlot(); });
}
document.addEventListener("input", drawPlot);
drawPlot();
