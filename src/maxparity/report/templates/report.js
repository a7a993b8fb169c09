"use strict";
const data = JSON.parse(document.getElementById("heat-data").textContent);
const byId = (id) => document.getElementById(id);
const bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
const [width, height] = [data.columns.length, data.rows.length];
const value = (code) => code === 1 ? "below 5e-12" : `about ${(10 ** ((code - data.middle) / data.steps)).toExponential(0)}`;
const within = (index, count) => Math.max(0, Math.min(index, count - 1));
let errors, limits, view = {};

// The map's codes are coarse, so each tap's worst token comes with the data, and its figures too.
const atWorst = (row, layer) => ({ row, layer, column: data.worst[layer][row][0] });

function describe({ row, column }) {
  const [worst, exactly] = data.worst[view.layer][row];
  const [probe, position, token] = data.columns[column], at = row * width + column;
  const figures = errors[at] ? `error ${value(errors[at])}, limit ${value(limits[at])}` : "not measured";
  return `${data.rows[row][0]} · ${column === worst ? exactly : `${probe}[${position}] ${JSON.stringify(token)} · ${figures}`}`;
}

// Blue deepens towards the limit, and orange darkens beyond it, so lightness alone tells them apart.
function colour(at) {
  if (!errors[at]) return [255, 255, 255];
  const decades = (errors[at] - limits[at]) / data.steps;
  const [from, to, share] = decades > 0
    ? [[230, 120, 0], [70, 20, 0], Math.min(decades / 5, 1)]
    : [[150, 200, 235], [242, 247, 251], Math.min(-decades / 2, 1)];
  return from.map((part, channel) => part + (to[channel] - part) * share);
}

function drawMap(layer) {
  [errors, limits] = data.layers[layer].map(bytes);
  const canvas = Object.assign(byId("heat"), { width, height });
  const image = new ImageData(width, height);
  for (let at = 0; at < width * height; at++) image.data.set([...colour(at), 255], 4 * at);
  canvas.getContext("2d").putImageData(image, 0, 0);
}

function drawSite() {
  const canvas = byId("site-plot"), pen = canvas.getContext("2d"), left = 90;
  Object.assign(canvas, { width: 2 * canvas.clientWidth, height: 2 * canvas.clientHeight });
  const step = (canvas.width - left) / width;
  const x = (column) => left + (column + 0.5) * step;
  const y = (code) => Math.max(8, 20 + ((data.middle + data.steps - code) * (canvas.height - 40)) / (9 * data.steps));
  pen.font = "22px system-ui, sans-serif";
  pen.fillStyle = "#57606a";
  for (let power = -8; power <= 0; power += 2) pen.fillText(`1e${power}`, 8, y(data.middle + power * data.steps) + 7);
  const cells = data.columns.map((_, column) => [column, view.row * width + column]).filter(([, at]) => errors[at]);
  pen.fillStyle = "#dfe3e8";
  for (const [column, at] of cells) pen.fillRect(x(column) - step / 2, y(limits[at]), step + 1, canvas.height);
  for (const [column, at] of cells) {
    const size = errors[at] > limits[at] ? 9 : 5;
    pen.fillStyle = errors[at] > limits[at] ? "#c24e00" : "#0072b2";
    pen.fillRect(x(column) - size / 2, Math.min(y(errors[at]), canvas.height - 4) - size / 2, size, size);
  }
  pen.fillStyle = "#1c2128";
  pen.fillRect(x(view.column) - 1, 0, 2, canvas.height);
}

// Everything follows from one view, which the browser's history keeps.
function show(next) {
  if (next.layer !== view.layer) drawMap(next.layer);
  view = next;
  [byId("heat-layer").value, byId("heat-site").selectedIndex] = [view.layer, view.row];
  byId("heat-hover").textContent = describe(view);
  byId("site-worst").textContent = `Worst token: ${describe(atWorst(view.row, view.layer))}`;
  byId("site-cells").replaceChildren(
    ...data.rows[view.row].map((textContent) => Object.assign(document.createElement("td"), { textContent })),
  );
  Object.assign(byId("heat-cursor").style, {
    left: `${(100 * (view.column + 0.5)) / width}%`,
    top: `${(100 * (view.row + 0.5)) / height}%`,
  });
  drawSite();
  history.replaceState(view, "");
}

function follow() {
  const linked = /^#map-(\d+)$/.exec(location.hash);
  if (history.state) return show(history.state);
  if (!linked) return show(view.layer ? view : atWorst(byId("heat-site").selectedIndex, "local"));
  show(atWorst(within(+linked[1], height), "local"));
  byId("heat").focus({ preventScroll: true });
  byId("map").scrollIntoView();
}

function cellOf(event) {
  const box = byId("heat").getBoundingClientRect();
  const place = (offset, size, count) => within(Math.floor((offset / size) * count), count);
  return { row: place(event.clientY - box.top, box.height, height), column: place(event.clientX - box.left, box.width, width) };
}

byId("heat").addEventListener("mousemove", (event) => { byId("heat-hover").textContent = describe(cellOf(event)); });
byId("heat").addEventListener("mouseleave", () => { byId("heat-hover").textContent = describe(view); });
byId("heat").addEventListener("click", (event) => show({ ...view, ...cellOf(event) }));
byId("heat").addEventListener("keydown", (event) => {
  const move = {
    ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1],
    PageUp: [0, -20], PageDown: [0, 20], Home: [0, -width], End: [0, width],
  }[event.key];
  if (!move || event.altKey || event.metaKey) return;
  event.preventDefault();
  show({ ...view, row: within(view.row + move[0], height), column: within(view.column + move[1], width) });
});
for (const id of ["heat-layer", "heat-site"]) {
  byId(id).addEventListener("change", () => show(atWorst(byId("heat-site").selectedIndex, byId("heat-layer").value)));
}
for (const span of byId("heat-probes").children) {
  span.style.flexGrow = data.columns.filter(([probe]) => probe === span.textContent).length;
}
for (const kind of ["popstate", "pageshow"]) addEventListener(kind, follow);
addEventListener("resize", drawSite);
follow();
