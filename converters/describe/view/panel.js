// The side panel: the model, an op or a layer, the places to cut, or what a search found.

const panel = byId("panel");
const search = byId("search");
const ROWS_AT_ONCE = 200;

function put(parent, tag, text = "", className = "") {
  return Object.assign(parent.appendChild(document.createElement(tag)), { textContent: plain(text), className });
}

function begin(title, note) {
  panel.replaceChildren();
  panel.scrollTop = 0;
  put(panel, "h2", title);
  if (note) put(panel, "p", note, "note");
}

// A row is [name, detail, the item that a click goes to].
function section(title, rows) {
  if (!rows.length) return;
  if (title) put(panel, "h3", title);
  const list = put(panel, "div");
  const fill = (start) => {
    for (const [name, detail, item] of rows.slice(start, start + ROWS_AT_ONCE)) {
      const row = put(list, item ? "button" : "div", "", "row");
      put(row, "span", name);
      put(row, "small", detail);
      if (item) row.onclick = () => goTo(item);
    }
    if (start + ROWS_AT_ONCE >= rows.length) return;
    const more = put(list, "button", `${rows.length - start - ROWS_AT_ONCE} more…`);
    more.onclick = () => {
      more.remove();
      fill(start + ROWS_AT_ONCE);
    };
  };
  fill(0);
}

function described(tensor) {
  const size = "bytes" in tensor ? ` · ${sizeOf(tensor.bytes)}` : "";
  return `${tensor.dtype ?? ""} ${shapeOf(tensor)}${size}${tensor.value ? ` = ${tensor.value}` : ""}`;
}

const tensorRow = (tensor, item) => [tensor.name, described(tensor), item];
const shareOf = (bytes) => `${Math.round((100 * bytes) / (model.weights.bytes || 1))}%`;

function showModel() {
  const ports = (kind) => nodes.filter((node) => node.kind === kind);
  begin("Model", "Click a layer to unfold it, an op for its details, or ✂ for the command that cuts the model there.");
  section("Inputs", ports("input").map((node) => tensorRow(node.writes[0], node)));
  section("Outputs", ports("output").map((node) => [node.name, described(node.reads[0]), node]));
  const largest = weightsOf(nodes).sort((one, other) => other.bytes - one.bytes).slice(0, 8);
  section("Largest weights", largest.map((tensor) => tensorRow(tensor, tensor.readers[0])));
  section("Ops", Object.entries(model.ops));
}

function showItem(item) {
  const inside = new Set(item.ops);
  const reads = [...new Set(item.ops.flatMap((op) => op.reads))].filter((t) => !("bytes" in t || inside.has(t.writer)));
  const outside = (tensor) => tensor.readers.find((reader) => !inside.has(reader));
  const writes = item.ops.flatMap((op) => op.writes).filter((tensor) => !item.children || outside(tensor));
  begin(item.name, { group: counted(item.ops.length, "op"), op: item.layer }[item.kind] ?? item.kind);
  section("Takes", reads.filter((t) => t.writer || !item.children).map((tensor) => tensorRow(tensor, tensor.writer)));
  section("Gives", writes.map((tensor) => tensorRow(tensor, outside(tensor))));
  if (item.ops.at(-1).cut) showCut(item.ops.at(-1).cut);
  const weights = weightsOf(item.ops).map((tensor) => tensorRow(tensor, item.children && tensor.readers[0]));
  section(`Weights: ${sizeOf(item.bytes)}, ${shareOf(item.bytes)} of the model`, weights);
  section("Attributes", item.attributes ?? []);
}

function showCut({ command, crossing, before }) {
  section("✂ A cut after this is crossed by", crossing.map((tensor) => tensorRow(tensor, tensor.writer)));
  put(panel, "p", `${sizeOf(before)} of weights (${shareOf(before)}) come before the cut.`, "note");
  const text = put(panel, "pre", command);
  const button = put(panel, "button", "Copy the command");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(command);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(text);
      button.textContent = "Press Ctrl+C";
    }
  };
}

function showCuts() {
  begin("Places to cut", model.cuts.length ? "Click one for its split command." : "There is none to show.");
  const row = ({ node, crossing, before }) =>
    [(node.writes[0] ?? node).name, `${shareOf(before)} of weights before · ${shapeOf(crossing.at(-1))}`, node];
  for (const width of [...new Set(model.cuts.map((cut) => cut.crossing.length))].sort((one, other) => one - other)) {
    section(`Crossed by ${counted(width, "tensor")}`, model.cuts.filter((cut) => cut.crossing.length === width).map(row));
  }
}

function showFound() {
  const query = search.value.trim().toLowerCase();
  if (!query) return showModel();
  const matching = (list) => {
    const found = list.filter(({ name }) => name.toLowerCase().includes(query));
    return [true, false].flatMap((exact) => found.filter(({ name }) => (name.toLowerCase() === query) === exact));
  };
  const layers = groups.slice(1).filter((group) => !group.name.includes(" …"));
  const lone = nodes.filter((op) => op.layer && !op.parent.name.endsWith(op.layer.split("/").at(-1)));
  const named = [...layers, ...lone.map((op) => ({ name: op.layer.split("/").at(-1), ops: op.ops, op }))];
  const sections = [
    ["Variables", matching(tensors).map((tensor) => tensorRow(tensor, tensor.writer ?? tensor.readers[0]))],
    ["Ops", matching(nodes).map((node) => [node.name, node.layer || (node.writes[0]?.name ?? node.kind), node])],
    ["Layers", matching(named).map((layer) => [layer.name, layer.ops[0].layer, layer.op ?? layer])],
  ];
  const isExact = ([, rows]) => Number(rows[0]?.[0].toLowerCase() === query);
  begin(counted(sum(sections.map(([, rows]) => rows.length)), "result"));
  for (const [title, rows] of sections.sort((one, other) => isExact(other) - isExact(one))) section(title, rows);
}

function goTo(item) {
  chosen = item;
  reveal(item);
  showItem(item);
}

function activate({ target }) {
  const item = target.closest(".box, .cut")?.item;
  if (!item) return;
  chosen = item;
  if (item.children) toggle(item);
  else highlight();
  showItem(item);
}

svg.addEventListener("click", (event) => wasDragged || activate(event));
svg.addEventListener("keydown", (event) => event.key === "Enter" && activate(event));
search.oninput = showFound;
search.onfocus = () => search.value && showFound();
search.onkeydown = ({ key }) => key === "Enter" && search.value && panel.querySelector("button.row")?.click();
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search) return;
  event.preventDefault();
  search.select();
  search.focus();
});
byId("show-model").onclick = showModel;
byId("show-cuts").onclick = showCuts;

document.title = byId("title").textContent = plain(model.title);
byId("summary").textContent = [
  model.format,
  counted(sum(Object.values(model.ops)), "op"),
  `${counted(model.weights.values, "parameter")}, ${sizeOf(model.weights.bytes)}`,
].join(" · ");
showModel();
start();
