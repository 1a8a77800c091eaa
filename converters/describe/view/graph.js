// The drawing. dagre lays out each open layer by itself, and the layer is one box to the level above it.
// Text from the model reaches the page only through textContent.

const byId = (id) => document.getElementById(id);
const model = JSON.parse(byId("data").textContent);
const { nodes, tensors } = model;
const canvas = byId("canvas");
const svg = byId("graph");
const HEADER = 28, MARGIN = 14, LINE = 15, MAX_LETTERS = 44, BOXES_AT_FIRST = 24;
let zoom = 1;
let chosen = null;

// Control characters, and those that reorder text, are spelled out.
const plain = (text) => String(text).replace(/[\p{Cc}\p{Cf}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);
const shapeOf = ({ shape }) => (shape ? `[${shape.map((size) => (size < 0 ? "?" : size)).join(", ")}]` : "");
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const weightsOf = (ops) => [...new Set(ops.flatMap((op) => op.reads))].filter((tensor) => "bytes" in tensor);

function sizeOf(bytes) {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 3);
  return power ? `${(bytes / 1000 ** power).toFixed(1)} ${" kMG"[power]}B` : `${bytes} B`;
}

function clipped(text) {
  const letters = [...plain(text)], half = MAX_LETTERS / 2;
  return (letters.length > MAX_LETTERS ? [...letters.slice(0, half), "…", ...letters.slice(1 - half)] : letters).join("");
}

const groups = [];

function linked(entry, parent) {
  const item = typeof entry === "number" ? nodes[entry] : { kind: "group", links: new Map() };
  Object.assign(item, { parent, depth: parent ? parent.depth + 1 : 0 });
  if (item.kind === "group") {
    groups.push(item);
    item.children = entry.children.map((child) => linked(child, item));
    item.ops = item.children.flatMap((child) => child.ops);
    item.name = entry.name || `${item.ops[0]?.type} … ${item.ops.at(-1)?.type}`;
  } else {
    Object.assign(item, { name: item.type, ops: [item] });
  }
  item.bytes = sum(weightsOf(item.ops).map((tensor) => tensor.bytes));
  return item;
}

// An edge is drawn between the two boxes that share a layer, and from a pin inside each layer that it enters.
function connect(source, target) {
  const link = (group, from, to) => {
    const key = [from, to].map((end) => (typeof end === "string" ? end : group.children.indexOf(end))).join();
    if (!group.links.has(key)) group.links.set(key, { pairs: [] });
    group.links.get(key).pairs.push([source, target]);
  };
  let [from, to] = [source, target];
  while (from.parent !== to.parent) {
    if (from.depth >= to.depth) {
      link(from.parent, from, "out");
      from = from.parent;
    } else {
      link(to.parent, "in", to);
      to = to.parent;
    }
  }
  link(from.parent, from, to);
}

for (const tensor of tensors) tensor.readers = [];
for (const node of nodes) {
  node.reads = node.reads.map((number) => tensors[number]);
  node.writes = node.writes.map((number) => tensors[number]);
  for (const tensor of node.reads) tensor.readers.push(node);
  for (const tensor of node.writes) tensor.writer = node;
}
for (const cut of model.cuts) {
  Object.assign(cut, { node: nodes[cut.node], crossing: cut.crossing.map((number) => tensors[number]) });
  cut.node.cut = cut;
}
const root = linked({ name: model.title, children: model.tree }, null);
for (const node of nodes) for (const { writer } of node.reads) if (writer) connect(writer, node);

const ruler = document.createElement("canvas").getContext("2d");

function widthOf(text, font) {
  if (ruler.lastFont !== font) ruler.font = `${(ruler.lastFont = font)} system-ui, sans-serif`;
  return ruler.measureText(text).width;
}

function linesOf(item) {
  const last = item.ops.at(-1), result = last.writes[0] ?? last.reads[0];
  const shape = result ? shapeOf(result) : "", size = item.bytes ? sizeOf(item.bytes) : "";
  const details = { group: [counted(item.ops.length, "op"), size, shape], op: [size, shape] }[item.kind];
  return [item.name, (details ?? [item.kind, result.dtype, shape]).filter(Boolean).join(" · ")].map(clipped);
}

// A model repeats its layers, so most layouts have been made before.
const layouts = new Map();

function laidOut(items, keys) {
  const signature = [items.map(({ width, height }) => [width, height]), keys].join("|");
  if (layouts.has(signature)) return layouts.get(signature);
  const boxes = items.map(({ width, height }, number) => ({ v: String(number), width, height }));
  const edges = keys.map((key) => ({ v: key.split(",")[0], w: key.split(",")[1], key }));
  const pins = ["in", "out"].filter((pin) => edges.some(({ v, w }) => v === pin || w === pin));
  boxes.push(...pins.map((v) => ({ v, width: 6, height: 6 })));
  dagre.layout(boxes, edges, { nodesep: 22, edgesep: 10, ranksep: 22 }, {});
  const corners = boxes.flatMap(({ x, y, width, height }) =>
    [-0.5, 0.5].map((side) => ({ x: x + side * width, y: y + side * height })));
  const points = [...corners, ...edges.flatMap((edge) => edge.points)];
  const [left, right, top, bottom] = ["x", "y"].flatMap((axis) =>
    [Math.min, Math.max].map((pick) => points.reduce((best, point) => pick(best, point[axis]), points[0]?.[axis] ?? 0)));
  layouts.set(signature, { boxes, edges, left, right, top, bottom });
  return layouts.get(signature);
}

function measure(item) {
  if (item.width) return;
  item.lines ??= linesOf(item);
  const name = widthOf(item.lines[0], "600 12px") + (item.children ? 14 : 0), detail = widthOf(item.lines[1], "11px");
  if (!item.open) {
    Object.assign(item, { width: Math.ceil(Math.max(name, detail, 50) / 12) * 12 + 26, height: 2 * LINE + 10 });
    return;
  }
  item.children.forEach(measure);
  const { boxes, edges, left, right, top, bottom } = laidOut(item.children, [...item.links.keys()]);
  const header = item === root ? MARGIN : HEADER + 8;
  item.width = Math.max(right - left + 2 * MARGIN, item === root ? 0 : name + 28);
  item.height = bottom - top + header + (item === root ? 4 * MARGIN : 10);
  item.inside = { boxes, edges, x: (item.width - right - left) / 2, y: header - top };
}

function add(parent, tag, attributes, text) {
  const element = parent.appendChild(document.createElementNS(svg.namespaceURI, tag));
  for (const name in attributes) element.setAttribute(name, attributes[name]);
  if (text !== undefined) element.textContent = text;
  return element;
}

function curveThrough(points) {
  // Corners are rounded only a little, since a wide curve would pass through a tall box.
  const near = ({ x, y }, other) => {
    const share = Math.min(0.5, 20 / Math.hypot(other.x - x, other.y - y));
    return `${x + (other.x - x) * share},${y + (other.y - y) * share}`;
  };
  const bends = points.slice(1, -1).map((corner, number) =>
    `L${near(corner, points[number])}Q${corner.x},${corner.y} ${near(corner, points[number + 2])}`);
  return `M${points[0].x},${points[0].y}${bends.join("")}L${points.at(-1).x},${points.at(-1).y}`;
}

// An item keeps its element until it, or something in it, is folded or unfolded.
function draw(item) {
  if (item.element) return item.element;
  const { width, height, open, kind } = item;
  const element = (item.element = document.createElementNS(svg.namespaceURI, "g"));
  if (item !== root) {
    const weighted = kind === "op" && item.bytes ? " weighted" : "";
    const box = (item.box = add(element, "g", { class: `box ${kind}${weighted}`, tabindex: 0, role: "button" }));
    box.item = item;
    if (open) add(box, "rect", { class: "frame", width, height, rx: 7 });
    add(box, "rect", { width, height: open ? HEADER : height, rx: item.writes && kind !== "op" ? 16 : 7 });
    add(box, "text", { class: "name", x: 14, y: LINE + 3 }, (item.children ? (open ? "▾ " : "▸ ") : "") + item.lines[0]);
    if (!open) add(box, "text", { class: "detail", x: 14, y: 2 * LINE + 2 }, item.lines[1]);
  }
  if (open) {
    const inside = add(element, "g", { transform: `translate(${item.inside.x},${item.inside.y})` });
    for (const { points, key } of item.inside.edges) {
      const line = { class: "edge", d: curveThrough(points), "marker-end": "url(#arrow)" };
      item.links.get(key).element = add(inside, "path", line);
    }
    for (const { v, x, y, width, height } of item.inside.boxes) {
      const child = item.children[v];
      if (child) inside.appendChild(draw(child)).setAttribute("transform", `translate(${x - width / 2},${y - height / 2})`);
      else add(inside, "circle", { class: "pin", cx: x, cy: y, r: 3 });
    }
  } else if (item.ops.at(-1).cut) {
    const wide = item.ops.at(-1).cut.crossing.length > 1 ? " wide" : "";
    const mark = add(element, "g", { class: `cut${wide}`, transform: `translate(${width - 2},${height - 4})` });
    mark.item = item.ops.at(-1);
    add(mark, "circle", { r: 8 });
    add(mark, "text", { y: 4 }, "✂");
  }
  return element;
}

function scale(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const frame = canvas.getBoundingClientRect(), before = svg.getBoundingClientRect();
  const next = Math.min(Math.max(zoom * factor, 0.01), 3), change = next / zoom;
  zoom = next;
  svg.setAttribute("width", root.width * zoom);
  svg.setAttribute("height", root.height * zoom);
  const after = svg.getBoundingClientRect(), [pointX, pointY] = [frame.left + x, frame.top + y];
  canvas.scrollBy(after.left + (pointX - before.left) * change - pointX, after.top + (pointY - before.top) * change - pointY);
}

function redraw() {
  measure(root);
  const element = draw(root);
  if (!element.isConnected) svg.replaceChildren(svg.firstChild, element);
  svg.setAttribute("viewBox", `0 0 ${root.width} ${root.height}`);
  scale(1);
  highlight();
}

function highlight() {
  for (const element of svg.querySelectorAll(".chosen")) element.classList.remove("chosen");
  chosen?.box?.classList.add("chosen");
  if (!chosen || chosen.children) return;
  for (const group of groups) {
    for (const { pairs, element } of group.links.values()) {
      if (pairs.some((pair) => pair.includes(chosen))) element?.classList.add("chosen");
    }
  }
}

function setOpen(group, open) {
  if (Boolean(group.open) === open) return;
  group.open = open;
  for (let item = group; item; item = item.parent) item.width = item.element = null;
}

// The layer's heading stays under the pointer.
function toggle(group) {
  const centre = () => {
    const { left, width, top } = group.box.getBoundingClientRect();
    return [left + width / 2, top];
  };
  const [x, y] = centre();
  setOpen(group, !group.open);
  redraw();
  const [newX, newY] = centre();
  canvas.scrollBy(newX - x, newY - y);
  group.box.focus({ preventScroll: true });
}

function reveal(item) {
  for (let group = item.parent; group; group = group.parent) setOpen(group, true);
  redraw();
  if (zoom < 0.7) scale(1 / zoom);
  const box = item.box.getBoundingClientRect(), frame = canvas.getBoundingClientRect();
  canvas.scrollBy(box.left + box.width / 2 - frame.left - frame.width / 2, box.top - frame.top - frame.height / 3);
}

function setAllOpen(open) {
  for (const group of groups.slice(1)) setOpen(group, open);
  redraw();
  if (root.children.length) reveal(root.children[0]);
}

function start() {
  const arrow = { id: "arrow", viewBox: "0 0 6 6", refX: 6, refY: 3, orient: "auto", markerUnits: "userSpaceOnUse" };
  add(add(svg, "marker", { ...arrow, markerWidth: 7, markerHeight: 7 }), "path", { d: "M0,0L6,3L0,6z" });
  root.open = true;
  // The largest layers start open, as long as the picture stays easy to take in.
  let boxes = root.children.length;
  for (const group of groups.slice(1).sort((one, other) => other.ops.length - one.ops.length)) {
    const isMost = group.ops.length > 0.6 * nodes.length && boxes < 8;
    if (!isMost && (group.ops.length < 0.2 * nodes.length || boxes + group.children.length > BOXES_AT_FIRST)) break;
    group.open = true;
    boxes += group.children.length - 1;
  }
  redraw();
  scale(Math.min(Math.max(canvas.clientWidth / root.width, 0.7), 1));
  if (root.children.length) reveal(root.children[0]);
}

let wasDragged = false;
canvas.addEventListener("pointerdown", () => (wasDragged = false));
canvas.addEventListener("pointermove", ({ buttons, pointerType, movementX, movementY }) => {
  if (buttons !== 1 || pointerType !== "mouse" || (!wasDragged && Math.hypot(movementX, movementY) < 3)) return;
  wasDragged = true;
  canvas.scrollBy(-movementX, -movementY);
});
canvas.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  const { left, top } = canvas.getBoundingClientRect();
  scale(Math.exp(-event.deltaY / 400), event.clientX - left, event.clientY - top);
}, { passive: false });
byId("unfold").onclick = () => setAllOpen(true);
byId("fold").onclick = () => setAllOpen(false);
byId("zoom-in").onclick = () => scale(1.25);
byId("zoom-out").onclick = () => scale(0.8);
byId("fit").onclick = () => scale(Math.min(canvas.clientWidth / root.width, canvas.clientHeight / root.height, 1) / zoom);
