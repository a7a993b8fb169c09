"use strict";
const data = JSON.parse(document.getElementById("heat-data").textContent);
const byId = (id) => document.getElementById(id);
const bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
const [width, height] = [data.columns.length, data.rows.length];
const value = (code) => code === 1 ? "below 5e-12" : (10 ** ((code - data.middle) / data.steps)).toExponential(1);
const within = (index, count) => Math.max(0, Math.min(index, count - 1));
let errors, limits, chosenColumn = 0;

function describe(row, column) {
  const [probe, position, token] = data.columns[column], at = row * width + column;
  const figures = errors[at] ? `error ${value(errors[at])}, limit ${value(limits[at])}` : "not measured";
  return `${data.rows[row][0]} · ${probe}[${position}] ${JSON.stringify(token)} · ${figures}`;
}

// The map's codes are too coarse to rank tokens, so the worst of each site comes with the data.
const worstColumn = (row) => data.worst[byId("heat-layer").value][row];

// Blue deepens towards the limit, and orange darkens beyond it, so lightness alone tells them apart.
function colour(at) {
  if (!errors[at]) return [255, 255, 255];
  const decades = (errors[at] - limits[at]) / data.steps;
  const [from, to, share] = decades > 0
    ? [[230, 120, 0], [70, 20, 0], Math.min(decades / 5, 1)]
    : [[150, 200, 235], [242, 247, 251], Math.min(-decades / 2, 1)];
  return from.map((part, channel) => part + (to[channel] - part) * share);
}

function drawMap() {
  [errors, limits] = data.layers[byId("heat-layer").value].map(bytes);
  const canvas = Object.assign(byId("heat"), { width, height });
  const image = new ImageData(width, height);
  for (let at = 0; at < width * height; at++) image.data.set([...colour(at), 255], 4 * at);
  canvas.getContext("2d").putImageData(image, 0, 0);
  drawSite();
}

function drawSite() {
  const row = byId("heat-site").selectedIndex;
  byId("site-cells").replaceChildren(
    ...data.rows[row].map((textContent) => Object.assign(document.createElement("td"), { textContent })),
  );
  byId("site-worst").textContent = `Worst token: ${describe(row, worstColumn(row))}`;
  const canvas = byId("site-plot"), pen = canvas.getContext("2d"), left = 90;
  const x = (column) => left + ((column + 0.5) * (canvas.width - left)) / width;
  const y = (code) => Math.max(8, 20 + ((data.middle + data.steps - code) * (canvas.height - 40)) / (9 * data.steps));
  const step = (canvas.width - left) / width;
  pen.clearRect(0, 0, canvas.width, canvas.height);
  pen.font = "22px system-ui, sans-serif";
  pen.fillStyle = "#57606a";
  for (let power = -8; power <= 0; power += 2) pen.fillText(`1e${power}`, 8, y(data.middle + power * data.steps) + 7);
  for (let column = 0, at = row * width; column < width; column++, at++) {
    if (!errors[at]) continue;
    pen.fillStyle = "#dfe3e8";
    pen.fillRect(x(column) - step / 2, y(limits[at]), step + 1, canvas.height);
    const size = errors[at] > limits[at] ? 9 : 5;
    pen.fillStyle = errors[at] > limits[at] ? "#c24e00" : "#0072b2";
    pen.fillRect(x(column) - size / 2, Math.min(y(errors[at]), canvas.height - 4) - size / 2, size, size);
  }
}

function cellOf(event) {
  const box = byId("heat").getBoundingClientRect();
  const place = (offset, size, count) => within(Math.floor((offset / size) * count), count);
  return [place(event.clientY - box.top, box.height, height), place(event.clientX - box.left, box.width, width)];
}

byId("heat").addEventListener("mousemove", (event) => {
  byId("heat-hover").textContent = describe(...cellOf(event));
});
function choose(row, column) {
  [byId("heat-site").selectedIndex, chosenColumn] = [row, column];
  byId("heat-hover").textContent = describe(row, column);
  drawSite();
}
byId("heat").addEventListener("click", (event) => choose(...cellOf(event)));
byId("heat").addEventListener("keydown", (event) => {
  const move = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  if (!move) return;
  event.preventDefault();
  choose(within(byId("heat-site").selectedIndex + move[0], height), within(chosenColumn + move[1], width));
});
for (const link of document.querySelectorAll("a[data-row]")) {
  link.addEventListener("click", () => choose(+link.dataset.row, worstColumn(+link.dataset.row)));
}
byId("heat-layer").addEventListener("change", drawMap);
byId("heat-site").addEventListener("change", drawSite);
for (const span of byId("heat-probes").children) {
  span.style.flexGrow = data.columns.filter(([probe]) => probe === span.textContent).length;
}
drawMap();
